"use strict";
// Follows the timers and worker threads of this process. In production they would go on, and could make calls.
// A trial loads this file before the agent's code, since Node does not list a timer after `unref()`.

const { createHook } = require("node:async_hooks");

// Their timers only keep a connection alive.
const CONNECTIONS = ["@slack/socket-mode", "ws", "undici"];
const FRAME = /^\s*at (?:async )?(?:(.*?) \()?(.*?)(?::(\d+):\d+)?\)?$/;
// A frame with such a name only waits, so the function that called it names the timer.
const WAITS = /^new Promise$|(?:^|\.)(?:sleep|delay|wait|pause)\w*$/i;

const followed = new Map();

createHook({
  init(id, type, _trigger, resource) {
    if (type !== "Timeout" && type !== "WORKER") return;
    const limit = Error.stackTraceLimit;
    Error.stackTraceLimit = 20;
    followed.set(id, { type, resource, origin: new Error() });
    Error.stackTraceLimit = limit;
  },
  destroy: (id) => void followed.delete(id),
}).enable();

function pendingTimers() {
  const all = [...followed.values()];
  const work = all.map(describe).filter(Boolean);
  const seen = all.filter(({ type, resource }) => type === "Timeout" && resource.hasRef()).length;
  if (process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length > seen)
    work.push({ kind: "a timer that was set", name: "before the SDK" });
  return work;
}

function describe({ type, resource, origin }) {
  const frames = String(origin.stack)
    .split("\n")
    .map((line) => FRAME.exec(line))
    .filter((found) => found && !found[2].includes(__filename) && !/^node:.*(?:async_hooks|timers)/.test(found[2]))
    .map(([, name = "", file, line]) => ({ name: name.replace(/ \[as .*/, ""), file, line }));
  const isOutside = ({ file, line }) => line && !file.startsWith("node:");
  const setter = frames.find(isOutside);
  if (!setter || setter.file.includes(__dirname)) return null;
  const library = /.*node_modules[\\/]((?:@[^\\/]+[\\/])?[^\\/]+)/.exec(setter.file)?.[1];
  const isOwn = type === "Timeout" && !library && setter === frames.find(({ line }) => line);
  // With `unref()`, Node and libraries say that a timer is their housekeeping.
  if (CONNECTIONS.includes(library) || !(isOwn || resource.hasRef?.())) return null;
  const kind = type === "Timeout" ? "a timer" : "a worker thread";
  if (library) return { kind: `${kind} of`, name: library };
  if (resource._onTimeout?.name) return { kind: `${kind} for`, name: resource._onTimeout.name };
  const waits = frames.slice(0, 3).findLastIndex(({ name }) => WAITS.test(name));
  const { name, file, line } = frames.slice(waits + 1).find(isOutside) ?? setter;
  const isNamed = name && !/<anonymous>|_onTimeout/.test(name);
  return { kind: `${kind} in`, name: isNamed ? name : `${file.split(/[\\/]/).at(-1)}:${line}` };
}

module.exports = { pendingTimers };
