import json

import httpx

from portal.traces.limits import MAX_UPLOAD_BYTES
from tests.portal.traces.spans import as_json, request, turn
from tests.portal.traces.test_containers import HELLO


def test_files_are_uploaded_from_the_form(page, tmp_path):
    (tmp_path / "traces.json").write_bytes(as_json(request(*turn(1))) + b"\n{torn")
    (tmp_path / "chat.json").write_text(json.dumps({"turns": HELLO}))
    page.goto("/p/support/upload/")
    page.get_by_label("Files").set_input_files([tmp_path / "traces.json", tmp_path / "chat.json"])
    page.get_by_label("Messages key").fill("turns")
    page.get_by_role("button", name="Upload").click()
    assert page.get_by_role("heading", level=1).inner_text() == "Read 2 runs"


def test_a_chunked_upload_is_read_whole_or_refused(page, served):
    page.goto("/p/support/upload/")
    cookies = {each["name"]: each["value"] for each in page.context.cookies()}
    form = {"csrfmiddlewaretoken": page.locator("main [name=csrfmiddlewaretoken]").input_value()}

    def post(trace, padding):
        files = {"traces": b" " * padding + as_json(request(*turn(trace)))}
        whole = httpx.Request("POST", page.url, data=form, files=files)
        headers = {"Content-Type": whole.headers["Content-Type"]}
        with httpx.Client(cookies=cookies, trust_env=False, timeout=60) as client:
            return client.post(page.url, content=iter([whole.read()]), headers=headers).status_code

    before = served.get("/run-counts")["runs"]
    assert (post(2, 3 * 2**20), post(3, MAX_UPLOAD_BYTES)) == (303, 413)
    assert served.get("/run-counts")["runs"] == before + 1
