"use strict";
// The real body is reached in one place, after an answer of `ran`.

const { ToolError, injectedError } = require("./errors.js");
const { stopDirectCalls } = require("./originals.js");
const { Service, announce, badAnswer, inTest, isRecord } = require("./service.js");
const { describeCall, plainOrText, rebuilt } = require("./values.js");

const OPTIONS = ["name", "parameters", "leaveOut", "defaults", "returns", "raises"];
// How other frameworks start a tool. Replacing `execute` would leave these real.
const OTHER_ENTRANCES = ["invoke", "func", "handler", "call", "run"];
// Where a wrapper keeps the function that it wraps.
const KEPT_FUNCTION = /orig|wrapped|inner|real|raw|impl|target|callback|^_*fn_*$/i;
// The tool's name, by its stand-in.
const standIns = new WeakMap();
// The real `execute` of each tool object that now holds a stand-in.
const bodies = new WeakMap();
// The tools that pause in their own body, which a trial does not run. It must not blame the agent for that.
const pausingTools = [];

function wrapTools(tools, options = {}) {
  if (!inTest()) return tools;
  if (!isRecord(tools) || typeof tools.execute === "function") {
    throw new TypeError("wrapTools takes a plain object of tools by name: wrapTools({ lookup, refund }).");
  }
  checkOptions(tools, options);
  const service = new Service();
  const names = [];
  // Each real function with its tool's name and key.
  const originals = [];
  const wrapped = Object.entries(tools).map(([key, tool]) => {
    const own = Object.hasOwn(options, key) ? options[key] : {};
    const body = bodyOf(tool);
    if (!standIns.has(body)) originals.push([body, own.name ?? key, key]);
    return [key, wrapOne(service, own.name ?? key, tool, own, names)];
  });
  // For code that goes on using the object that it gave.
  for (const [key, tool] of wrapped) Reflect.set(tools, key, tool);
  announce(service, names, (writes) => {
    for (const [body, name, key] of originals) if (writes.includes(name)) stopDirectCalls(body, name, key);
  });
  return Object.fromEntries(wrapped);
}

function checkOptions(tools, options) {
  for (const [key, own] of Object.entries(options)) {
    if (!Object.hasOwn(tools, key)) throw new TypeError(`There are options for "${key}", but no such tool.`);
    const unknown = Object.keys(own).find((option) => !OPTIONS.includes(option));
    if (unknown) throw new TypeError(`${key} has the option "${unknown}". Use one of ${OPTIONS.join(", ")}.`);
    if (own.raises !== undefined && typeof own.raises !== "function") {
      throw new TypeError(`Set ${key}'s \`raises\` to a function, such as (message) => new MyError(message).`);
    }
    if (![undefined, "text", "json"].includes(own.returns)) {
      throw new TypeError(`Set ${key}'s \`returns\` to "text" or "json".`);
    }
  }
}

function bodyOf(tool) {
  return typeof tool === "function" ? tool : (bodies.get(tool) ?? tool?.execute);
}

/** Adds the name that its calls will have to `names`. */
function wrapOne(service, name, tool, options, names) {
  const body = bodyOf(tool);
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
  if (standIns.has(body)) {
    // Its calls keep the name that it was first wrapped under.
    names.push(standIns.get(body));
    return tool;
  }
  names.push(name);
  if (/\binterrupt\)?\(/.test(String(body))) pausingTools.push(name);
  const schema = tool.inputSchema ?? tool.parameters;

  async function standIn(...given) {
    let call;
    try {
      call = describeCall(name, given, options, schema);
    } catch (error) {
      // A framework would show the error to its model and go on, as if the call had never been made.
      await service.post("unsent", { tool: name, error: error.message });
      throw error;
    }
    const answer = await service.post("call", call);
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

  standIns.set(standIn, name);
  Object.defineProperties(standIn, { name: { value: body.name }, length: { value: body.length } });
  const leadsToBody = ([key, value]) =>
    typeof value === "function" &&
    (value === body || value.name === name || (body === tool && KEPT_FUNCTION.test(key)));
  const redirected = (holder) =>
    Object.fromEntries(
      Object.entries(holder).flatMap((entry) => (leadsToBody(entry) ? [[entry[0], standIn]] : [])),
    );
  if (body === tool) return Object.assign(standIn, body, redirected(body));
  const property = { value: standIn, enumerable: true, writable: true, configurable: true };
  const entrances = ["execute", ...Object.keys(redirected(tool))];
  const copy = Object.create(Object.getPrototypeOf(tool), {
    ...Object.getOwnPropertyDescriptors(tool),
    ...Object.fromEntries(entrances.map((key) => [key, property])),
  });
  // A framework may hold the object already.
  if (!Reflect.defineProperty(tool, "execute", property)) {
    throw new TypeError(`${name} is frozen, so its real code could still run. Wrap it before freezing it.`);
  }
  bodies.set(tool, body);
  return copy;
}

function isEntrance(tool, key) {
  return typeof tool[key] === "function" && tool[key] !== Function.prototype[key];
}

function resultOf({ source, result, error, injected }, options) {
  if (typeof source === "string" && typeof error === "string") {
    throw options.raises?.(error) ?? (injected ? injectedError(injected, error) : new ToolError(error, source));
  }
  if (typeof source !== "string" || source === "ran" || result === undefined) {
    throw badAnswer("holds neither a result nor an error");
  }
  return rebuilt(result, options.returns);
}

module.exports = { pausingTools, wrapTools };
