"""Chromium with an empty cache, which can reach nothing but loopback."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from playwright.sync_api import Page, Request, Route, sync_playwright

from benchmarks.versus.checks import PATIENCE_SECONDS, require
from tests.browser.conftest import FLAGS, PROGRAMS

OUTSIDE = re.compile(r"^(?!http://127\.0\.0\.1:\d+/)")
# Routing does not see WebSockets or Chromium's own requests.
NO_OTHER_HOST = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"]
# Timed inside the page, from the start of navigation. A message posted in a frame arrives after its paint.
WATCH_FOR_ROWS = """(text, patience) => {
  window.rowsVisible = new Promise((resolve) => {
    const painted = new MessageChannel();
    painted.port1.onmessage = () => resolve(performance.now());
    const hasText = (row) => row.textContent.includes(text);
    const rows = () => [...document.querySelectorAll("tbody tr")].filter(hasText);
    const look = () => {
      if (rows().some((row) => row.checkVisibility())) painted.port2.postMessage(0);
      else requestAnimationFrame(look);
    };
    // Asking for frames any sooner would slow a page that is still loading.
    new MutationObserver((_, observer) => {
      if (!rows().length) return;
      observer.disconnect();
      requestAnimationFrame(look);
    }).observe(document, {childList: true, characterData: true, subtree: true});
    setTimeout(() => resolve(null), patience);
  });
}"""
SCRIPT_BYTES = """(urls) => {
  const files = performance.getEntriesByType("resource").filter((entry) => urls.includes(entry.name));
  const inline = new Blob([...document.querySelectorAll("script:not([src])")].map((each) => each.text)).size;
  const total = (size) => files.reduce((sum, entry) => sum + entry[size], inline);
  return [total("encodedBodySize"), total("decodedBodySize")];
}"""


@dataclass(frozen=True)
class ColdLoad:
    milliseconds: float
    script_bytes: int
    unpacked_script_bytes: int


def _is_table_query(request: Request) -> bool:
    return request.method == "POST" and "query ProjectPageQueries" in request.post_data_json["query"]


def _hold_live_updates(route: Route) -> None:
    """Phoenix polls every two seconds, and on a slow machine the answers keep its table from being drawn."""
    if not route.request.post_data_json["query"].startswith("query ProjectTimeRangeControlsRefetchQuery"):
        route.continue_()


class Browser:
    def __init__(self, chromium: Any, cookies: dict[str, str]) -> None:
        self.chromium, self.cookies = chromium, cookies

    def cold_load(self, url: str, question: str) -> ColdLoad:
        with self._open(url, question) as (page, milliseconds, requests):
            page.wait_for_load_state("load")
            scripts = [request.url for request in requests if request.resource_type == "script"]
            return ColdLoad(milliseconds, *page.evaluate(SCRIPT_BYTES, scripts))

    def query_for_rows(self, url: str, question: str) -> Any:
        """The body of the POST by which the page got its rows."""
        with self._open(url, question) as (_, _, requests):
            answers = (request.response() for request in requests if _is_table_query(request))
            found = next((each for each in answers if each and question in each.text()), None)
            require(found, "No request of the page returned its rows.")
            return found and found.request.post_data_json

    @contextmanager
    def _open(self, url: str, question: str) -> Iterator[tuple[Page, float, list[Request]]]:
        with self.chromium.new_context(viewport={"width": 1440, "height": 900}) as context:
            context.route(OUTSIDE, lambda route: route.abort())
            context.route(re.compile(r"^http://127\.0\.0\.1:\d+/graphql$"), _hold_live_updates)
            origin = url[: url.index("/", len("http://"))]
            context.add_cookies([{"name": k, "value": v, "url": origin} for k, v in self.cookies.items()])
            context.add_init_script(f"({WATCH_FOR_ROWS})({json.dumps(question)}, {PATIENCE_SECONDS * 1000})")
            page, requests = context.new_page(), []
            page.on("request", lambda request: requests.append(request))
            page.goto(url, wait_until="commit")
            milliseconds = page.evaluate("window.rowsVisible")
            require(milliseconds, f"The newest run never appeared on {url}.")
            yield page, milliseconds, requests


@contextmanager
def new_browser(cookies: dict[str, str]) -> Iterator[Browser]:
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, PROGRAMS)), None)
    require(program, "Chromium is not installed. Put it on the path, or name it in CHROMIUM.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=[*FLAGS, *NO_OTHER_HOST]) as chromium,
    ):
        # A browser's first page also pays for the browser's own start.
        with chromium.new_page() as page:
            page.set_content("<table><tr><td>Ready</table>")
            page.screenshot()
        yield Browser(chromium, cookies)
