"""The peers, set up as their own docs advise. These modules run in their environment."""
