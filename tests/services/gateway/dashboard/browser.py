"""A real Chromium: the one on the PATH."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


class NoBrowser(Exception):
    pass


@contextmanager
def running_browser():
    names = "chromium", "chromium-browser", "google-chrome"
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        raise NoBrowser("there is no chromium on the PATH; install it")
    with sync_playwright() as playwright:
        # Emulating a graphics card costs more than drawing without one.
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()
