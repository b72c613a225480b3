// Production: one traced conversation, with a message on each line of standard input.
import { createInterface } from "node:readline";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import type { ModelMessage } from "ai";
import { agent } from "./agent.js";

const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
provider.register();

const messages: ModelMessage[] = [];
for await (const line of createInterface({ input: process.stdin })) {
  messages.push({ role: "user", content: line });
  const result = await agent.generate({ messages });
  messages.push(...result.response.messages);
  console.log(result.text);
}
await provider.shutdown();
