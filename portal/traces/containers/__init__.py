"""The containers: the JSON formats in which tools export spans.

Each is a `Container` subclass that converts one JSON object to OTLP. To add one, list it in `CONTAINERS`.
The first that recognises an object reads it, so a format must come before any that it extends.
"""

from portal.traces.containers.base import Container
from portal.traces.containers.jaeger import JaegerExport
from portal.traces.containers.langfuse import LangfuseExport
from portal.traces.containers.otlp import OtlpJson, TempoExport
from portal.traces.containers.phoenix import PhoenixApiSpan, PhoenixDataframe
from portal.traces.containers.sdk_spans import AnyAgentSpan, FlatSpan, JavaScriptSpan, PythonConsoleSpan

CONTAINERS: tuple[type[Container], ...] = (
    TempoExport,
    OtlpJson,
    JaegerExport,
    LangfuseExport,
    PhoenixDataframe,
    PhoenixApiSpan,
    AnyAgentSpan,
    PythonConsoleSpan,
    JavaScriptSpan,
    FlatSpan,
)
