"""The containers: the JSON formats in which tools export spans.

Each is a `Container` subclass that converts one JSON object to OTLP. To add one, list it in `CONTAINERS`.
The first that recognises an object reads it, so a format must come before any that it extends.
"""

from portal.traces.containers.any_agent import AnyAgentSpan
from portal.traces.containers.base import Container
from portal.traces.containers.flat_spans import FlatSpan
from portal.traces.containers.jaeger import JaegerExport
from portal.traces.containers.javascript import JavaScriptSpan
from portal.traces.containers.langfuse import LangfuseExport
from portal.traces.containers.otlp_json import OtlpJson
from portal.traces.containers.phoenix_api import PhoenixApiSpan
from portal.traces.containers.phoenix_dataframe import PhoenixDataframe
from portal.traces.containers.python_console import PythonConsoleSpan
from portal.traces.containers.tempo import TempoExport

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
