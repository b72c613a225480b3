// A shop's refund agent. Until fix.patch, it refunds an order as often as the model asks it to.
import { appendFile } from "node:fs/promises";
import { openai } from "@ai-sdk/openai";
import { ToolLoopAgent, tool } from "ai";
import { z } from "zod";

const tools = {
  get_order: tool({
    description: "Get an order's item and price.",
    inputSchema: z.object({ order_id: z.string() }),
    execute: async ({ order_id }) => ({ order_id, item: "kettle", price: 40 }),
  }),
  refund: tool({
    description: "Refund an order in full.",
    inputSchema: z.object({ order_id: z.string() }),
    execute: async ({ order_id }) => {
      await appendFile("refunds.log", `${order_id}\n`);
      return `Refunded ${order_id}.`;
    },
  }),
};

export const agent = new ToolLoopAgent({
  model: openai("gpt-4.1"),
  instructions: "You handle refunds for a shop.",
  tools,
  experimental_telemetry: { isEnabled: true },
});
