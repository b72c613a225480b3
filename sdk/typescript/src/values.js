"use strict";
// A call's arguments as the model would have written them, and a recorded result as the tool's own.

const { isRecord, parsed } = require("./service.js");

function describeCall(name, given, options, schema) {
  const sent = {};
  for (const [key, value] of Object.entries(byName(name, given, options.parameters))) {
    if (value === undefined || options.leaveOut?.includes(key)) continue;
    try {
      sent[key] = plain(value);
    } catch (error) {
      const advice = "If the model does not supply it, name it in leaveOut.";
      throw new TypeError(
        `The argument "${key}" of ${name} cannot be sent as JSON (${error.message}). ${advice}`,
      );
    }
  }
  const defaults = [];
  for (const [key, value] of Object.entries({ ...schemaDefaults(schema), ...options.defaults })) {
    if (value === undefined || options.leaveOut?.includes(key)) continue;
    if (!Object.hasOwn(sent, key)) sent[key] = plain(value);
    if (JSON.stringify(sent[key]) === JSON.stringify(plain(value))) defaults.push(key);
  }
  return { tool: name, arguments: sent, defaults };
}

function byName(name, given, parameters) {
  if (parameters && given.length <= parameters.length) {
    return Object.fromEntries(
      parameters.flatMap((key, index) => (key === null ? [] : [[key, given[index]]])),
    );
  }
  // What follows the first argument is a framework's context.
  const first = given[0] ?? {};
  if (!parameters && typeof first === "object" && !Array.isArray(first)) {
    return isRecord(first) ? first : plain(first);
  }
  throw new TypeError(
    `${name} was called with arguments that have no names. Pass one object, or name them all: ` +
      `wrapTools(tools, { ${name}: { parameters: ["first", "second"] } }).`,
  );
}

function schemaDefaults(schema) {
  const fields = Object.entries(schema?.shape ?? {}).filter(([, field]) => field?.removeDefault);
  return Object.fromEntries(fields.map(([key, field]) => [key, field.safeParse(undefined).data]));
}

function plain(value) {
  const text = JSON.stringify(value, (_, item) => {
    if (typeof item === "function" || typeof item === "symbol")
      throw new TypeError(`it holds a ${typeof item}`);
    if (typeof item === "bigint") return Number.isSafeInteger(Number(item)) ? Number(item) : String(item);
    if (item instanceof Map) return Object.fromEntries(item);
    return item instanceof Set ? [...item] : item;
  });
  return text === undefined ? null : JSON.parse(text);
}

function plainOrText(value) {
  try {
    return plain(value);
  } catch {
    return require("node:util").inspect(value);
  }
}

function rebuilt(result, returns) {
  if (typeof result !== "string") {
    return returns !== "text" ? result : result === null ? "" : JSON.stringify(result);
  }
  return returns === "json" || (returns !== "text" && /^\s*[[{]/.test(result)) ? parsed(result) : result;
}

module.exports = { describeCall, plainOrText, rebuilt };
