"""Runs an agent of this folder in a replay, or as production: traced, with a person's decision.

Production reads a message from each line of standard input, and takes its decision from $DECISION.
"""

import asyncio
import inspect
import os
import sys
from uuid import uuid4

import replayproof_sdk
from replayproof_sdk import in_test

# How a test has changed the agent.
VARIANT = os.environ.get("VARIANT", "")
_SESSION = uuid4().hex


def conversation_id():
    return replayproof_sdk.conversation_id() if in_test() else _SESSION


def approved(tool, arguments):
    return replayproof_sdk.approved(tool, arguments) if in_test() else os.environ["DECISION"] == "yes"


def serve(reply, instrument, **options):
    if in_test():
        return replayproof_sdk.chat(reply, **options)
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    instrument()

    async def converse():
        for line in sys.stdin:
            if inspect.isawaitable(answer := reply([{"role": "user", "content": line.strip()}])):
                await answer

    return asyncio.run(converse())
