"""The model proxy: the address that an agent under test gets in place of each model provider's.

`proxy` takes each request and answers it from production's recording or from the real provider, as the
replay's `model_answers` setting says. Each call becomes a `model_call` event in the trial's log.

- `apis` has one module for each API, and `providers` finds which provider a request is for.
- `recording` sorts production's model calls into turns, and `playback` serves them by position.
- `divergence` finds where a request first differs from production's, and `clock` excuses today's date.
- `history` notices an agent that has forgotten earlier turns, in every mode.
- `live` reserves the cost of a real call and tracks it, and `upstream` sends it and relays the response.
- `failures` decides whether a failed call was retried, and whether the provider or the agent is at fault.

An agent that went without a model's answer must never pass, even if it caught the error. A provider's error
text can quote the agent's key, so it is passed on to the agent but never logged.
"""
