import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.support.needs import need
from tests.support.portal import PASSWORD

# The shell is Chromium without its windows, and takes a third less time.
PROGRAMS = ("chromium-headless-shell", "chromium", "google-chrome")
FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"),
    # Cheaper than intercepting requests, which also turns the cache off.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--disable-gpu",
]


@pytest.fixture(scope="module")
def chromium():
    found = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, PROGRAMS)), None)
    path = need(found, "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@contextmanager
def signed_in(chromium, served, email):
    """The test fails on a script error, a blocked resource or an outside request."""
    context = chromium.new_context(base_url=served.url, permissions=["clipboard-read", "clipboard-write"])
    page = context.new_page()
    problems = page.problems = []

    own = served.url, "blob:", "data:"
    context.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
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
