"""Production: one traced conversation, with a message on each line of standard input."""

import asyncio
import os
import sys

from agent import root_agent
from google.adk.runners import InMemoryRunner
from google.genai.types import UserContent
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# Without these two, ADK writes no messages to its spans.
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)


async def main():
    runner = InMemoryRunner(root_agent, app_name="shop")
    session = await runner.session_service.create_session(app_name="shop", user_id="ana")
    for line in sys.stdin:
        message = UserContent(line.strip())
        async for event in runner.run_async(user_id="ana", session_id=session.id, new_message=message):
            if event.is_final_response():
                print(event.content.parts[0].text)


asyncio.run(main())
