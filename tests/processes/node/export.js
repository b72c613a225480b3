// Sends one run with Node's own exporter and prints its trace id. The endpoint and key come from OTEL_*.
import { ROOT_CONTEXT, trace } from "@opentelemetry/api";
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";

const { OTLPTraceExporter } = await import(`@opentelemetry/exporter-trace-otlp-${process.argv[2]}`);
const provider = new BasicTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
const tracer = provider.getTracer("test");

const agent = tracer.startSpan("agent", {
  attributes: { "openinference.span.kind": "AGENT", "input.value": "密码 reset?", "output.value": "Done." },
});
const call = { "openinference.span.kind": "TOOL", "tool.name": "reset", "input.value": '{"user": 7}' };
tracer.startSpan("reset", { attributes: call }, trace.setSpan(ROOT_CONTEXT, agent)).end();
agent.end();

await provider.forceFlush();
await provider.shutdown();
console.log(agent.spanContext().traceId);
