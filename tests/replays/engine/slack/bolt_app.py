"""An ordinary Bolt app, with its history in memory. Run as: bolt_app.py events|socket post|stream|react"""

import os
import re
import sys
from collections import defaultdict
from pathlib import Path
from wsgiref.simple_server import make_server

from replayproof_sdk import tool
from slack_bolt import App
from slack_bolt.adapter.socket_mode import SocketModeHandler
from slack_bolt.adapter.wsgi import SlackRequestHandler

transport, manner = sys.argv[1:]
app = App(token_verification_enabled=False)
if not app.client.base_url.startswith("http://127.0.0.1:"):
    sys.exit("This Bolt does not follow SLACK_API_URL, and would call slack.com.")
history = defaultdict(list)


@tool
def add_emoji_reaction(emoji_name: str):
    Path("real-body-ran").touch()


@app.event("app_mention")
@app.event("message")
def answer(event, say, say_stream, client):
    thread = event.get("thread_ts", event["ts"])
    history[thread].append(re.sub(r"<@\w+>", "", event["text"]).strip())
    add_emoji_reaction("eyes")
    if manner == "react":
        return
    latest = client.reactions_get(channel=event["channel"], timestamp=event["ts"])["message"]
    text = f"{event['user']} :{latest['reactions'][0]['name']}: {' / '.join(history[thread])}"
    if manner == "post":
        say(text, thread_ts=thread)
        return
    stream = say_stream(thread_ts=thread, buffer_size=16)
    for letter in text:
        stream.append(markdown_text=letter)
    stream.stop()


if transport == "socket":
    SocketModeHandler(app).start()
else:
    make_server("127.0.0.1", int(os.environ["PORT"]), SlackRequestHandler(app)).serve_forever()
