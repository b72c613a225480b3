"""The Slack twin: a small working copy of Slack for one trial.

An agent that is a Slack app reaches it through SLACK_API_URL. `workspace` holds the messages between one
customer and the agent's bot, and `web_api` has the Web API methods that read and change them. `twin` checks
tokens, logs each call, and delivers the customer's messages as events, by Socket Mode or by signed HTTP.
A `TwinLink` lets a wrapped tool be answered by one of the Web API methods.

Every trial keeps its conversation in the twin, even when the agent uses `chat` and not Slack. The trial log's
lock guards all of the twin's state.
"""
