"use strict";
// The real body is reached in one place, after an answer of `ran`.

const { ToolError } = require("./errors.js");
const { Service, announce, badAnswer, inTest, isRecord } = require("./service.js");
const { describeCall, plainOrText, rebuilt } = require("./values.js");

const OPTIONS = ["name", "parameters", "leaveOut", "defaults", "returns"];
// How other frameworks start a tool. Replacing `execute` would leave these real.
const OTHER_ENTRANCES = ["invoke", "func", "handler", "call", "run"];
const standIns = new WeakSet();

function wrapTools(tools, options = {}) {
  if (!inTest()) return tools;
  if (!isRecord(tools) || typeof tools.execute === "function") {
    throw new TypeError("wrapTools takes a plain object of tools by name: wrapTools({ lookup, refund }).");
  }
  checkOptions(tools, options);
  const service = new Service();
  const names = [];
  const wrapped = Object.entries(tools).map(([key, tool]) => {
    const own = Object.hasOwn(options, key) ? options[key] : {};
    names.push(own.name ?? key);
    return [key, wrapOne(service, own.name ?? key, tool, own)];
  });
  announce(service, names);
  return Object.fromEntries(wrapped);
}

function checkOptions(tools, options) {
  for (const [key, own] of Object.entries(options)) {
    if (!Object.hasOwn(tools, key)) throw new TypeError(`There are options for "${key}", but no such tool.`);
    const unknown = Object.keys(own).find((option) => !OPTIONS.includes(option));
    if (unknown) throw new TypeError(`${key} has the option "${unknown}". Use one of ${OPTIONS.join(", ")}.`);
    if (![undefined, "text", "json"].includes(own.returns)) {
      throw new TypeError(`Set ${key}'s \`returns\` to "text" or "json".`);
    }
  }
}

function wrapOne(service, name, tool, options) {
  const body = typeof tool === "function" ? tool : tool?.execute;
  const others = body === tool ? [...OTHER_ENTRANCES, "execute"] : OTHER_ENTRANCES;
  if (typeof body !== "function" || others.some((key) => isEntrance(tool, key))) {
    throw new TypeError(
      `${name} is neither a function nor a tool that runs only by \`execute\`, so its real code could still run. ` +
        "Wrap the function, and build the framework's tool from the wrapped one.",
    );
  }
  if (/GeneratorFunction/.test(body[Symbol.toStringTag] ?? "")) {
    throw new TypeError(
      `${name} is a generator, and a recorded call has one result. ` +
        "Wrap a function that returns the whole result, and yield from that.",
    );
  }
  if (standIns.has(body)) return tool;
  const schema = tool.inputSchema ?? tool.parameters;

  async function standIn(...given) {
    const answer = await service.post("call", describeCall(name, given, options, schema));
    if (answer.source !== "ran" || answer.call == null || answer.error != null)
      return resultOf(answer, options);
    let result;
    try {
      result = await Reflect.apply(body, body === tool ? this : tool, given);
    } catch (error) {
      await service.post("ran", { call: answer.call, error: String(error) }).catch(() => {});
      throw error;
    }
    await service.post("ran", { call: answer.call, result: plainOrText(result) });
    return result;
  }

  standIns.add(standIn);
  Object.defineProperties(standIn, { name: { value: body.name }, length: { value: body.length } });
  if (body === tool) return Object.assign(standIn, body);
  const execute = { value: standIn, enumerable: true, writable: true, configurable: true };
  return Object.create(Object.getPrototypeOf(tool), { ...Object.getOwnPropertyDescriptors(tool), execute });
}

function isEntrance(tool, key) {
  return typeof tool[key] === "function" && tool[key] !== Function.prototype[key];
}

function resultOf({ source, result, error }, options) {
  if (typeof source === "string" && typeof error === "string") throw new ToolError(error, source);
  if (typeof source !== "string" || source === "ran" || result === undefined) {
    throw badAnswer("holds neither a result nor an error");
  }
  return rebuilt(result, options.returns);
}

module.exports = { wrapTools };
