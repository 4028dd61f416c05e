"""The installed Chromium, driven by Selenium, for tests, benchmarks and pictures of pages."""

import shutil
from typing import Any

_OPTIONS = ("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking")


def has_chromium() -> bool:
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def chromium() -> Any:
    """A driver, to use in a `with` block. Given both programs, Selenium downloads nothing."""
    from selenium import webdriver

    if not has_chromium():
        raise SystemExit("this needs the programs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = str(shutil.which("chromium"))
    for option in (*_OPTIONS, "--disable-dev-shm-usage", "--hide-scrollbars"):
        options.add_argument(option)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
