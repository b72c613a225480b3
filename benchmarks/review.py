"""Times the review page in Chromium on runs of 300 steps: from a key until the next item is painted."""

import os
import shutil
import statistics

from playwright.sync_api import sync_playwright

from benchmarks.servers import new_server
from tests.browser.conftest import FLAGS, signed_in
from tests.portal.traces.spans import agent, as_json, request, tool
from tests.support.remote import Remote

RUNS, STEPS = 12, 300
# The second frame begins once the first is on screen.
PRESS = """async () => {
  const task = () => document.querySelector("#item").textContent.match(/Task \\d+/)?.[0];
  const before = task(), start = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
  await new Promise((painted) => requestAnimationFrame(() => requestAnimationFrame(painted)));
  const elapsed = performance.now() - start;
  if (!task() || task() === before) throw new Error("The next item is not on screen.");
  return elapsed;
}"""


def main() -> None:
    spans = [agent(1, f"Task {trace}", "Done", trace=trace) for trace in range(1, RUNS + 1)]
    spans += [
        tool(step, "look_up", {"order": step}, "A line of the result. " * 20, trace=trace, parent=1)
        for trace in range(1, RUNS + 1)
        for step in range(2, STEPS + 2)
    ]
    with new_server("sqlite") as portal, sync_playwright() as playwright:
        (portal.folder / "traces.json").write_bytes(as_json(request(*spans)))
        portal.json("traces", "upload", "traces.json")
        api, question = Remote(portal), {"metric_name": "good", "text": "Good?"}
        api.write("/review/rubrics", {"rubric_id": "one", "name": "One", "questions": [question]})
        queue = api.write(
            "/review/queues", {"name": "Long", "rubric": {"rubric_id": "one", "version": 1}, "fill": {}}
        )
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell") or shutil.which("chromium"), args=FLAGS
        )
        times = []
        with signed_in(chromium, portal, "support@example.com") as page:
            page.goto(f"{queue['url']}review/")
            for _ in range(RUNS - 1):
                page.wait_for_selector("#item[data-ready]")
                page.wait_for_selector("#saving:text('All saved')")
                page.keyboard.press("p")
                times.append(page.evaluate(PRESS))
                assert page.locator(".entry").count() == STEPS + 2
    print(
        f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f}; load {os.getloadavg()[0]:.1f}"
    )


if __name__ == "__main__":
    main()
