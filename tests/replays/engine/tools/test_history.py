from langchain_core.messages import convert_to_messages

from replays.engine.tools.history import chat_history


def said(role, content):
    return {"kind": "message", "role": role, "content": content}


def asks(content, *orders):
    requests = [{"name": "refund", "arguments": {"order": order}} for order in orders]
    return {"kind": "model_call", "answer": {"content": content, "requests": requests}}


def called(order, error=None):
    arguments = {"order": order, "note": None}
    return {"kind": "tool_call", "tool": "refund", "arguments": arguments, "result": order, "error": error}


def test_calls_are_grouped_and_worded_as_the_model_asked_for_them():
    rejection = {
        "kind": "pause",
        "calls": [{"tool": "refund", "arguments": {"order": "C"}, "approved": False}],
    }
    events = [
        *(said("user", "All three"), asks("At once.", "A", "B"), called("B", "down"), called("A")),
        *(asks(None, "C"), rejection, asks("One is done."), said("assistant", "One is done.")),
        said("user", "Again"),
    ]
    messages = convert_to_messages(chat_history(events, "U1", tool_calls=True))
    assert [(each.type, each.content) for each in messages] == [
        ("human", "All three"),
        ("ai", "At once."),
        ("tool", "A"),
        ("tool", "Error: down"),
        ("ai", ""),
        ("tool", "The person did not approve this call."),
        ("ai", "One is done."),
        ("human", "Again"),
    ]
    assert [(call["args"], call["id"]) for call in messages[1].tool_calls] == [
        ({"order": "A"}, messages[2].tool_call_id),
        ({"order": "B"}, messages[3].tool_call_id),
    ]
