"""Answers a trial's model requests from production's recording, or passes them to the provider."""

import json
import time
from dataclasses import replace
from itertools import count
from typing import Literal

from replays.engine.model_proxy import playback
from replays.engine.model_proxy.live import LiveForwarder, TrialOver
from replays.engine.model_proxy.openai_api import (
    APIS,
    ModelOutput,
    ModelRequest,
    ResponseHistory,
    log_model_call,
)
from replays.engine.model_proxy.playback import Playback, RecordingEnded
from replays.engine.model_proxy.recording import Recording
from replays.engine.model_proxy.upstream import URL_VARIABLES, Upstream
from replays.engine.spending import Spending
from replays.engine.tools.wrapped import WrappedTools
from replays.engine.trial_server.http import (
    AgentRequest,
    BadRequest,
    ServiceResponse,
    error_response,
    json_object,
)
from replays.engine.trial_server.log import Fault, TrialLog
from replays.engine.trials.result import ModelAnswerMode

DUMMY_KEY = "replayproof-recorded-answers"


class ModelProxy:
    def __init__(
        self,
        log: TrialLog,
        url: str,
        mode: ModelAnswerMode,
        recording: Recording,
        upstream: Upstream,
        spending: Spending,
        wrapped: WrappedTools,
    ) -> None:
        self._log, self._mode, self._wrapped = log, mode, wrapped
        self._history = ResponseHistory()
        self._playback = Playback(log, recording, then_live=mode == "recorded-then-live")
        self._live = LiveForwarder(log, upstream, spending, self._history)
        self.live_calls = self._live.live_calls
        self._numbers = count(1)
        self.services = {"v1": self}
        url = f"{url}/v1"
        # The Agents SDK exports traces to OpenAI, whatever the base URL is.
        self.environment = {**dict.fromkeys(URL_VARIABLES, url), "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        if mode == "recorded":
            self.environment["OPENAI_API_KEY"] = DUMMY_KEY

    def __call__(self, request: AgentRequest) -> ServiceResponse:
        try:
            return self._answer(request)
        except Fault as fault:
            self._log.spoil(fault)
            return _refusal(fault.code, fault.message)
        except RecordingEnded:
            self._log.finish("recording_ended")
            return _refusal("recording_ended", "Production's recording stops here, and so does the trial.")
        except BadRequest as bad:
            # A provider would refuse it too. No other call has the number 0, so none counts as its retry.
            failure = {"error": f"The request was malformed. {bad}", "cost_usd": 0.0, "question": 0}
            source: Literal["recorded", "live"] = "recorded" if self._mode == "recorded" else "live"
            log_model_call(self._log, source, None, ModelOutput(None), None, **failure)
            raise
        except TrialOver:
            return _refusal("trial_ended", "The trial has ended, so no more model calls are answered.")

    def _answer(self, request: AgentRequest) -> ServiceResponse:
        if self._log.ended:
            raise TrialOver
        if request.is_websocket:
            message = (
                "The agent opened a WebSocket to its model, which a trial cannot read. Have it use HTTP."
            )
            raise Fault("harness", "model_transport_unsupported", message)
        api = APIS.get(request.path) if request.method == "POST" else None
        if api is None:
            return self._other_path(request)
        body = request.json()
        self._wrapped.refuse_unsafe_offer(body)
        model_request = self._history.read(api, body)
        self._wrapped.note_request(model_request)
        recorded = None if self._mode == "live" else self._from_recording(model_request)
        return recorded or self._live.forward_model_request(request, model_request)

    def _from_recording(self, model_request: ModelRequest) -> ServiceResponse | None:
        began = time.monotonic()
        with self._log.changed:
            if (answer := self._playback.answer(model_request, self._wrapped.unwrapped_writes)) is None:
                return None
            log_model_call(self._log, "recorded", model_request, answer, began)
            number = next(self._numbers)
        if model_request.api == "chat":
            return playback.chat_completion_response(model_request, answer, number)
        document = playback.responses_api_document(model_request, answer, number)
        self._history.remember(model_request, document, None)
        return playback.responses_api_response(model_request, document)

    def _other_path(self, request: AgentRequest) -> ServiceResponse:
        if self._mode == "recorded":
            called = json.dumps(f"{request.method} /v1/{request.path[:100]}")
            message = (
                f"The agent sent {called}, and only chat completions and Responses have recorded answers. "
                "Move that call inside a wrapped tool, or set model answers to recorded-then-live or live."
            )
            raise Fault("replay", "endpoint_not_recorded", message)
        body = json_object(request.body)
        self._wrapped.refuse_unsafe_offer(body)
        return self._live.forward_other(request, body)


def _refusal(code: str, message: str) -> ServiceResponse:
    response = error_response(400, code, message)
    return replace(response, headers={**response.headers, "x-should-retry": "false"})
