"""Real Chromium on local files, in a network namespace with loopback only."""

import shlex
from contextlib import contextmanager

from support.netns import absent, private_network, program


class Browser:
    def __init__(self, browser):
        self._browser = browser

    @contextmanager
    def open(self, path, width=1100):
        """The page, once every chart is drawn. Leaving it checks for errors and requests."""
        page = self._browser.new_page(viewport={"width": width, "height": 900})
        page.set_default_timeout(120_000)
        address, problems = path.resolve().as_uri(), []
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda asked: asked.url != address and problems.append(asked.url))
        try:
            page.goto(address)
            if charts := page.locator("figure").count():
                page.wait_for_selector("body[data-drawn]", state="attached")
            assert not problems
            assert page.locator("figure:has(svg .role-mark > *)").count() == charts
            yield page
            assert not problems
        finally:
            page.close()


@contextmanager
def launch(folder):
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        absent("playwright is not installed")
    chromium = program("chromium")
    with private_network() as network, sync_playwright() as playwright:
        starter = folder / "chromium"
        starter.write_text(f'#!/bin/sh\nexec {shlex.join([*network.prefix, chromium])} "$@"\n')
        starter.chmod(0o755)
        with playwright.chromium.launch(executable_path=starter) as browser:
            yield Browser(browser)
