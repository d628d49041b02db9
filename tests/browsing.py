"""Helpers for the tests of the two pages."""

import shutil
from contextlib import contextmanager

from fastplm.sources.corrections import read_corrections


@contextmanager
def open_page(url, require):
    """In Chromium. A script error, a dialog or a request to anywhere else fails the test."""
    from playwright.sync_api import sync_playwright

    require("chromium", bool(shutil.which("chromium")))
    own = ("data:", "blob:", url.partition("?")[0].partition("#")[0])
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_context().new_page()
        surprises = []
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: surprises.append(what))
        page.on("request", lambda request: request.url.startswith(own) or surprises.append(request.url))
        page.goto(url)
        page.wait_for_selector("#position:not(:empty)")
        yield page
        assert not surprises


def decisions_in(folder):
    return read_corrections(folder / "corrections.csv").decisions
