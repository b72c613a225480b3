"""Production: one traced conversation, with a message on each line of standard input."""

import sys
from uuid import uuid4

from agent import agent
from agents import Runner, SQLiteSession
from openinference.instrumentation import using_session
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
# This replaces the SDK's own exporter, which sends traces to OpenAI.
OpenAIAgentsInstrumentor().instrument(exclusive_processor=True)

session = SQLiteSession(uuid4().hex)
with using_session(session.session_id):
    for line in sys.stdin:
        print(Runner.run_sync(agent, line.strip(), session=session).final_output)
