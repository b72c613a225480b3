import base64
import json

import pytest

from tests.portal.traces.spans import agent, run_of, span, tool

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4
DATA = base64.b64encode(PNG).decode()
URL = f"data:image/png;base64,{DATA}"


def holds_image_data(run):
    return any(DATA[start : start + 16] in repr(run) for start in range(0, len(DATA) - 16, 4))


@pytest.mark.parametrize(
    "part",
    [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": DATA},
        {"type": "uri", "modality": "image", "uri": URL},
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
    ],
)
def test_an_inline_image_is_described_and_never_text(part):
    messages = json.dumps([{"role": "user", "parts": [part]}])
    run = run_of(span(1, {"gen_ai.operation.name": "chat", "gen_ai.input.messages": messages}))
    [image] = run.messages[0].images
    assert (image.mime, image.bytes, run.input) == ("image/png", len(PNG), "[image]")
    assert not holds_image_data(run)


@pytest.mark.parametrize("image", [URL, DATA, URL.replace("/", "\\/"), base64.encodebytes(PNG).decode()])
def test_text_around_an_image_is_kept(image):
    run = run_of(
        agent(1, f"See {image} please", attributes={"shot": image}), tool(2, "look", {}, {"png": image})
    )
    assert run.input.startswith("See [inline image")
    assert run.input.endswith(" please")
    assert not holds_image_data(run)
