"""The browser. A test that opens a page also fails on a console message or a network request."""

import pytest
from playwright.sync_api import sync_playwright
from report import support
from report.browser import PageLoader

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    executable = support.find_executable("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        yield PageLoader(browser, tmp_path_factory.mktemp("page") / "index.html")


@pytest.fixture
def open_page(loader):
    loader.errors.clear()
    yield loader.open_page
    assert loader.errors == []
