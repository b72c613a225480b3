// As production.py says. The libraries are those of the Vercel AI recipe, found through $NODE_PATH.
const { readFileSync } = require("node:fs");
const { openai } = require("@ai-sdk/openai");
const { generateText, stepCountIs, tool } = require("ai");
const sdk = require("replayproof-sdk");
const { z } = require("zod");

const tools = sdk.wrapTools({
  refund: tool({
    description: "Refund an order in full.",
    inputSchema: z.object({ order_id: z.string() }),
    needsApproval: process.env.VARIANT !== "never asks",
    execute: async ({ order_id }) => `Refunded ${order_id}.`,
  }),
});
const approved = sdk.inTest() ? sdk.approved : async () => process.env.DECISION === "yes";
const messages = [];

async function reply(said) {
  messages.push({ role: "user", content: said.at(-1).content });
  for (;;) {
    const options = { tools, messages, stopWhen: stepCountIs(5), experimental_telemetry: { isEnabled: true } };
    const result = await generateText({ model: openai("gpt-4.1"), ...options });
    messages.push(...result.response.messages);
    const content = [];
    for (const { type, approvalId, toolCall } of result.content) {
      if (type !== "tool-approval-request") continue;
      const decision = await approved(toolCall.toolName, toolCall.input);
      content.push({ type: "tool-approval-response", approvalId, approved: decision });
    }
    if (!content.length) return result.text;
    messages.push({ role: "tool", content });
  }
}

async function production() {
  const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-proto");
  const { BatchSpanProcessor, NodeTracerProvider } = require("@opentelemetry/sdk-trace-node");
  const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
  provider.register();
  for (const content of readFileSync(0, "utf8").split("\n")) await reply([{ content }]);
  await provider.shutdown();
}

sdk.inTest() ? sdk.chat(reply) : production();
