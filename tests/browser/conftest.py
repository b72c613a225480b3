import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.support.needs import need
from tests.support.portal import PASSWORD

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="module")
def chromium():
    found = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    path = need(found, "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@contextmanager
def signed_in(chromium, served, email):
    """The test fails on a script error, a blocked resource or an outside request."""
    context = chromium.new_context(base_url=served.url, permissions=["clipboard-read", "clipboard-write"])
    page = context.new_page()
    problems = page.problems = []

    def stop_outside_request(route):
        problems.append(route.request.url)
        route.abort()

    context.route(lambda url: not url.startswith(served.url), stop_outside_request)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.goto("/")
    page.get_by_label("Email").fill(email)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    yield page
    context.close()
    assert problems == []


@pytest.fixture
def page(chromium, served):
    """As the project's admin."""
    with signed_in(chromium, served, "support@example.com") as page:
        yield page


@pytest.fixture
def page_of(chromium, served):
    """Opens a further browser as someone else."""
    with ExitStack() as browsers:
        yield lambda email: browsers.enter_context(signed_in(chromium, served, email))
