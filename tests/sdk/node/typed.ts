import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { chat, wrapTools } from "replayproof-sdk";
import { z } from "zod";

const tools = wrapTools({
  search: tool({
    description: "Search the articles.",
    inputSchema: z.object({ query: z.string(), limit: z.number().default(5) }),
    execute: async ({ query }): Promise<{ hits: number }> => {
      throw new Error(`The real body ran for ${query}.`);
    },
  }),
});

export async function types() {
  const { add } = wrapTools({ add: (a: number, b: number) => a + b }, { add: { parameters: ["a", "b"] } });
  // @ts-expect-error A synchronous tool must be awaited.
  const early: number = add(1, 2);
  // @ts-expect-error Its parameters keep their types.
  await add("1", 2);
  // @ts-expect-error Options are for tools that exist.
  wrapTools({ add }, { subtract: {} });
  await chat((messages) => messages.find((each) => each.role === "tool")?.tool_call_id, { toolCalls: true });
  // @ts-expect-error Tool calls come only when they are asked for.
  await chat((messages) => messages.find((each) => each.role === "tool")?.content);
  return early + (await add(1, 2));
}

// Scripted: it asks for one search.
const model = new MockLanguageModelV3({
  doGenerate: {
    content: [{ type: "tool-call", toolCallId: "1", toolName: "search", input: '{"query": "vpn"}' }],
    finishReason: { unified: "tool-calls", raw: undefined },
    usage: {
      inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 1, text: 1, reasoning: 0 },
    },
    warnings: [],
  },
});

await chat(async (messages) => {
  const { toolResults } = await generateText({
    model,
    tools,
    messages,
    stopWhen: stepCountIs(1),
  });
  return JSON.stringify(toolResults.map((result) => result.output));
});
