"""Production: one traced conversation, with a message on each line of standard input."""

import sys
from uuid import uuid4

from agent import agent
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
LangChainInstrumentor().instrument()

config = {"configurable": {"thread_id": uuid4().hex}}
for line in sys.stdin:
    state = agent.invoke({"messages": [("user", line.strip())]}, config)
    print(state["messages"][-1].text)
