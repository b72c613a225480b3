"""Answers a trial's model requests from production's recording, or passes them to the provider."""

import json
import time
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Literal

from replays.engine.model_proxy.apis.interface import ModelApi, ModelOutput, ModelRequest
from replays.engine.model_proxy.apis.provider import Provider
from replays.engine.model_proxy.call_log import log_model_call
from replays.engine.model_proxy.history import HistoryCheck
from replays.engine.model_proxy.live import LiveForwarder, TrialOver
from replays.engine.model_proxy.playback import Playback, RecordingEnded
from replays.engine.model_proxy.providers import PROVIDERS, SERVICES, Route, find_route, trial_environment
from replays.engine.model_proxy.recording import Recording
from replays.engine.model_proxy.upstream import Upstream
from replays.engine.spending import Spending
from replays.engine.tools.wrapped import WrappedTools
from replays.engine.trial_server.http import (
    AgentRequest,
    BadRequest,
    Service,
    ServiceResponse,
    error_response,
    json_object,
)
from replays.engine.trial_server.log import Fault, TrialLog
from replays.engine.trials.result import ModelAnswerMode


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
        self._log, self._mode, self._wrapped, self._environ = log, mode, wrapped, upstream.environ
        self._apis = {kind: kind() for provider in PROVIDERS for kind in provider.apis}
        self._playback = Playback(log, recording, then_live=mode == "recorded-then-live")
        self._live = LiveForwarder(log, upstream, spending)
        self.live_calls = self._live.live_calls
        self.history = HistoryCheck(log, recording)
        self._numbers = count(1)
        self.services: dict[str, Service] = {
            service: partial(self._serve, variable) for service, variable in SERVICES.items()
        }
        self.environment = trial_environment(url, upstream.environ, is_recorded=mode == "recorded")

    def _serve(self, variable: str, request: AgentRequest) -> ServiceResponse:
        error = error_response
        try:
            route, request = find_route(variable, request, self._environ)
            api = self._api_at(route.provider, request)
            error = (api or self._apis[route.provider.apis[0]]).error
            return self._answer(route, api, request)
        except Fault as fault:
            self._log.spoil(fault)
            code, message = fault.code, fault.message
        except RecordingEnded:
            self._log.finish("recording_ended")
            code, message = "recording_ended", "Production's recording stops here, and so does the trial."
        except BadRequest as bad:
            # A provider would refuse it too. No other call has the number 0, so none counts as its retry.
            failure = {"error": f"The request was malformed. {bad}", "cost_usd": 0.0, "question": 0}
            source: Literal["recorded", "live"] = "recorded" if self._mode == "recorded" else "live"
            log_model_call(self._log, source, None, ModelOutput(None), None, **failure)
            code, message = "bad_request", str(bad)
        except TrialOver:
            code, message = "trial_ended", "The trial has ended, so no more model calls are answered."
        response = error(400, code, message)
        return replace(response, headers={**response.headers, "x-should-retry": "false"})

    def _api_at(self, provider: Provider, request: AgentRequest) -> ModelApi | None:
        """Providers serve each other's APIs, so the path decides. The provider's own forms come first."""
        kinds = (*provider.apis, *self._apis) if request.method == "POST" else ()
        return next((self._apis[kind] for kind in kinds if kind.path.search(request.path)), None)

    def _answer(self, route: Route, api: ModelApi | None, request: AgentRequest) -> ServiceResponse:
        if self._log.ended:
            raise TrialOver
        if request.is_websocket:
            message = (
                "The agent opened a WebSocket to its model, which a trial cannot read. Have it use HTTP."
            )
            raise Fault("harness", "model_transport_unsupported", message)
        if api is None:
            return self._other_path(route, request)
        body = request.json()
        self._wrapped.refuse_unsafe_offer(api.offered_names(body))
        model_request = api.read(request, body)
        self._wrapped.note_request(model_request)
        self.history.note_request(model_request)
        recorded = None if self._mode == "live" else self._from_recording(model_request)
        return recorded or self._live.forward_model_request(route, request, model_request)

    def _from_recording(self, model_request: ModelRequest) -> ServiceResponse | None:
        began = time.monotonic()
        with self._log.changed:
            if (answer := self._playback.answer(model_request, self._wrapped.unwrapped_writes)) is None:
                return None
            log_model_call(self._log, "recorded", model_request, answer, began)
            number = next(self._numbers)
        return model_request.api.recorded(model_request, answer, number)

    def _other_path(self, route: Route, request: AgentRequest) -> ServiceResponse:
        if self._mode == "recorded":
            called = json.dumps(f"{request.method} /{request.path[:100]}")
            message = (
                f"The agent sent {called} to {route.provider.title}, and that endpoint has no recorded "
                "answers. Move that call inside a wrapped tool, or set model answers to recorded-then-live "
                "or live."
            )
            raise Fault("replay", "endpoint_not_recorded", message)
        body, api = json_object(request.body), self._apis[route.provider.apis[0]]
        self._wrapped.refuse_unsafe_offer(api.offered_names(body))
        only_counts = any(
            kind.counting_path and kind.counting_path.search(request.path) for kind in self._apis
        )
        # Only a POST can make a model work.
        is_free = request.method != "POST" or only_counts
        return self._live.forward_other(route, request, body, api, is_free=is_free)
