"""Opens pages in Chromium, and reads them."""

import numpy as np


class PageLoader:
    """Opens HTML in one tab for each set of options, and records errors and requests."""

    def __init__(self, browser, path):
        self.browser, self.path, self.tabs, self.errors = browser, path, {}, []

    def open_page(self, html, **options):
        if (page := self.tabs.get(repr(options))) is None:
            page = self.tabs[repr(options)] = self.browser.new_page(**options)
            page.on("console", lambda message: self.errors.append(message.text))
            page.on("pageerror", lambda error: self.errors.append(error))
            page.on("request", self.check_request)
        self.path.write_text(html, encoding="utf-8")
        page.goto(self.path.as_uri())
        if options.get("java_script_enabled", True):
            wait_for_explorer(page)
        return page

    def check_request(self, request):
        if not request.url.startswith(self.path.as_uri()):
            self.errors.append(request.url)


def wait_for_explorer(page):
    """Wait until the explorer, if `page` has one, has decompressed its data and drawn a pair."""
    page.locator("#selection:not([data-positive])").wait_for(state="detached")


def reload_page(page):
    page.reload()
    wait_for_explorer(page)


def click_cell(page, row, column, class_count=8):
    hit_area = page.locator("#explorer .hit-area")
    cell_size = hit_area.bounding_box()["width"] / class_count
    hit_area.click(position={"x": (column + 0.5) * cell_size, "y": (row + 0.5) * cell_size})


def get_text(page, selector):
    return page.locator(f"#selection {selector}").first.inner_text()


def get_title(page):
    return get_text(page, '[data-text="full-title"]')


def get_list(page, element_id):
    return [tuple(row.split("\t")) for row in page.locator(f"#{element_id} tr").all_inner_texts()]


def measure_area(page, slot):
    path = page.locator(f'#selection .roc [data-slot="{slot}"]').first.get_attribute("d")
    x, y = np.array(path[1:].split(), float).reshape(-1, 2).T / 10_000
    return np.trapezoid(1 - y, x)
