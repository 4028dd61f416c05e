site_name: surrogate_uq
site_dir: out/site
strict: true
use_directory_urls: false
not_in_nav: repository/
hooks:
  - experiments/manual/website.py # adds the front page and the API reference, and orders the pages
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, search.highlight]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub does
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            heading_level: 1
            inherited_members: [fit, predict, posterior, plot, plot_surface, gradient, to_frame]
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
