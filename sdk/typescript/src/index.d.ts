export interface Message {
  role: "user" | "assistant";
  content: string;
  /** Production's id for the person who wrote it. */
  user: string | null;
}

/** The assistant's request for tools, as in OpenAI's Chat Completions. `arguments` is JSON text. */
export interface ToolCallsMessage {
  role: "assistant";
  content: string;
  user: null;
  tool_calls: { id: string; type: "function"; function: { name: string; arguments: string } }[];
}

export interface ToolResultMessage {
  role: "tool";
  content: string;
  user: null;
  tool_call_id: string;
  name: string;
}

export interface ToolOptions {
  /** The tool's name in production's traces, when that is not its key. */
  name?: string;
  /** The names of a function's positional parameters, with null for one that the model does not supply. */
  parameters?: readonly (string | null)[];
  /** Arguments that the model does not supply. */
  leaveOut?: readonly string[];
  /** The values of arguments that the model may omit. A Zod input schema's are found without this. */
  defaults?: Readonly<Record<string, unknown>>;
  /** What the tool returns. Without it, recorded text that holds a JSON object or array is parsed. */
  returns?: "text" | "json";
  /** Makes the error to throw for a recorded or injected one, where the agent catches only its own class. */
  raises?: (message: string) => unknown;
}

type AnyFunction = (...args: any[]) => unknown;
export type Tool = AnyFunction | { execute?: AnyFunction | undefined };

/** In a replay every call crosses the network, so a synchronous function's result must be awaited too. */
export type Wrapped<T> = T extends (...args: infer A) => infer R
  ? [R] extends [PromiseLike<unknown>]
    ? T
    : (...args: A) => R | Promise<Awaited<R>>
  : T;

/** In a replay, sends the tools' calls to the tool service. Anywhere else, returns `tools` itself. */
export function wrapTools<T extends { [K in keyof T]: Tool }>(
  tools: T,
  options?: { [K in keyof T]?: ToolOptions },
): { [K in keyof T]: Wrapped<T[K]> };

type Reply = string | null | undefined | void;

/** Calls `reply` with the conversation so far and posts its answer. Return nothing to post nothing. */
export function chat(
  reply: (messages: Message[]) => Reply | PromiseLike<Reply>,
  options?: { toolCalls?: false },
): Promise<void>;
/** With `toolCalls`, the conversation also holds the earlier turns' tool calls and their results. */
export function chat(
  reply: (messages: (Message | ToolCallsMessage | ToolResultMessage)[]) => Reply | PromiseLike<Reply>,
  options: { toolCalls: boolean },
): Promise<void>;

/** The key for the agent's own memory. It is the same in every turn, and new in each trial. */
export function conversationId(): string;

/** The person's decision on a call that waits for approval. `args` may be JSON text. */
export function approved(tool: string, args?: unknown): Promise<boolean>;

/** The person's answer to LangGraph's `interrupt(request)`, to pass as `new Command({ resume })`. */
export function resumeValue(request: unknown): Promise<unknown>;

/** Calls `fn` with production's input. What it returns is the agent's answer. */
export function entry(fn: (text: string) => unknown): Promise<void>;

/** Whether `replayproof run` started this process. */
export function inTest(): boolean;

/** A call was answered with an error: production's own, or a write that may not be simulated. */
export class ToolError extends Error {
  readonly source: string;
}

/** The trial's tool service was unreachable, refused the request or gave no usable answer. */
export class ServiceError extends Error {
  readonly code: string;
}

/** `chat` or `entry` was called by a process that no replay started. */
export class NotInTest extends Error {}
