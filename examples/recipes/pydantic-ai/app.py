"""Production: one traced conversation, with a message on each line of standard input."""

import sys

from agent import agent
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
Agent.instrument_all()

history = []
for line in sys.stdin:
    result = agent.run_sync(line.strip(), message_history=history)
    history = result.all_messages()
    print(result.output)
