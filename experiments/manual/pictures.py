"""Make the pictures of the README and the gallery: `python -m experiments.manual.pictures`.

They are drawn from the archives under out/. An example whose archive is missing is run first.
"""

import io
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import pyplot
from PIL import Image

import surrogate_uq as suq
from experiments.browser import chromium

FOLDER = Path(__file__).resolve().parents[2] / "docs/pictures"
_COLOURS = 96  # in a picture's palette, which keeps it to some tens of kilobytes
_DPI = 90

# A picture's name: the example, its archive, and what to draw of that.
GALLERY: dict[str, tuple[str, str, Callable[[Any], Any]]] = {
    "kraichnan-orszag": ("demo", "demo/study.h5", lambda study: study.model.plot_surface()),
    "ishigami": ("ishigami", "ishigami/study.h5", lambda study: study.sobol.plot()),
    "step": ("step", "step/study.h5", lambda study: study.model.plot()),
    "four-branch": ("closed_loop", "four_branch/results.h5", lambda outcome: outcome.plot()),
    "cooling": ("closed_loop", "cooling/results.h5", lambda found: found.plot()),
    "trajectories": (
        "fields.trajectories",
        "trajectories/results.h5",
        lambda found: found["variance"].plot(),
    ),
    "palladium": ("eos", "eos/pd/results.h5", lambda found: found.plot()),
}


def _archive(example: str, name: str) -> Path:
    if not (path := Path("out", name)).exists():
        subprocess.run([sys.executable, "-m", f"experiments.{example}"], check=True)
    return path


def _write(image: Image.Image, name: str) -> None:
    small = image.convert("RGB").quantize(_COLOURS, Image.Quantize.FASTOCTREE)
    small.save(FOLDER / f"{name}.png", optimize=True)


def _screenshot(
    browser: Any, page: Path, width: int, height: int, top: str = "body"
) -> Image.Image:
    """The window's view of a page, from the element that the selector `top` finds."""
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(page.resolve().as_uri())
    browser.execute_script("document.querySelector(arguments[0]).scrollIntoView()", top)
    browser.execute_async_script(
        "const wait = () => window.surrogate?.pending ? setTimeout(wait) : arguments[0](); wait()"
    )
    return Image.open(io.BytesIO(browser.get_screenshot_as_png()))


def pages() -> None:
    """Two views of the borehole's report side by side, and its exported page."""
    archive = _archive("borehole", "borehole/study.h5")
    report, sliders = archive.with_name("report.html"), archive.with_name("borehole.html")
    suq.export(suq.load(archive), sliders)
    with chromium() as browser:
        views = [_screenshot(browser, report, 760, 900, top) for top in ("body", "#section-3")]
        _write(_screenshot(browser, sliders, 1100, 660), "borehole")
    _write(Image.fromarray(np.hstack([np.asarray(view) for view in views])), "report")


def gallery() -> None:
    for name, (example, archive, draw) in GALLERY.items():
        figure, buffer = (
            np.ravel(draw(suq.load(_archive(example, archive))))[0].figure,
            io.BytesIO(),
        )
        figure.savefig(buffer, dpi=_DPI)
        pyplot.close(figure)
        _write(Image.open(buffer), name)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    pages()
    gallery()
