"use strict";
// Follows this process's timers, connections and worker threads, which in production would go on and could
// make calls. A trial loads this file before the agent's code, since Node lists no timer after `unref()`.

const { createHook } = require("node:async_hooks");
const { getEventListeners } = require("node:events");

// An unknown library may be a scheduler that holds the agent's job. These are known to hold none.
const HOUSEKEEPING = new RegExp(
  "^(@(opentelemetry|sentry|langfuse|grpc)/.*|@slack/socket-mode|langfuse.*|langsmith|braintrust|posthog-node|" +
    "dd-trace|ws|undici|agentkeepalive|pino|thread-stream|pg-pool|express-rate-limit|tsx)$",
);
const KINDS = { Timeout: "a timer", WORKER: "a worker thread", MESSAGEPORT: "a wait for a worker thread" };
const SOCKETS = ["TCPWRAP", "PIPEWRAP"];
const FRAME = /^\s*at (?:async )?(?:(.*?) \()?(.*?)(?::(\d+):\d+)?\)?$/;
// A frame with such a name only waits, so the function that called it names the timer.
const WAITS = /^new Promise$|(?:^|\.)(?:sleep|delay|wait|pause)\w*$/i;

const followed = new Map();
const unfollowed = globalThis.replayproofIsPreloading ? [] : existingTimers();

createHook({
  init(id, type, trigger, resource) {
    if (SOCKETS.includes(type)) followed.set(id, { type, resource });
    else if (type.endsWith("CONNECTWRAP") && followed.has(trigger)) followed.get(trigger).peer = resource;
    else if (type in KINDS || isCryptoJob(type)) followed.set(id, { type, resource, origin: here() });
  },
  destroy: (id) => void followed.delete(id),
}).enable();

// Such a timeout usually only ends a request, so it is work only while the agent itself listens to it.
const { timeout } = AbortSignal;
AbortSignal.timeout = (delay) => {
  const signal = timeout.call(AbortSignal, delay);
  signal.addEventListener = (name, listener, options) => {
    const isOver = () => signal.aborted || !getEventListeners(signal, name).includes(listener);
    followed.set(Symbol(), { type: "Timeout", resource: {}, origin: here(), isOver });
    EventTarget.prototype.addEventListener.call(signal, name, listener, options);
  };
  return signal;
};

function here() {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 20;
  const origin = new Error();
  Error.stackTraceLimit = limit;
  return origin;
}

/** The trial knows of the requests to its own port. */
function pendingWork(trialPort) {
  const work = [...followed.values()].map((each) => (each.origin ? job(each) : connection(each, trialPort)));
  if (unfollowed.some((timer) => !timer._destroyed)) {
    const kind =
      "a timer from before the SDK was imported (import it first, or keep the trial's NODE_OPTIONS)";
    work.push({ kind, name: "" });
  }
  return work.filter(Boolean);
}

function connection({ resource, peer }, trialPort) {
  // HTTP clients let go of a connection that they only keep for later.
  if (!peer || !resource.hasRef() || peer.port === trialPort) return null;
  return { kind: "a connection to", name: peer.port ? `${peer.address}:${peer.port}` : String(peer.address) };
}

function job({ type, resource, origin, isOver }) {
  if (isOver?.()) return null;
  const isActive = isCryptoJob(type) ? resource.ondone : resource.hasRef?.();
  const isRunning = type === "WORKER" && resource.onexit && !origin.stack.includes("InternalWorker");
  if (!isActive && !isRunning && type !== "Timeout") return null;
  const frames = String(origin.stack)
    .split("\n")
    .map((line) => FRAME.exec(line))
    .filter(
      (found) =>
        found &&
        !found[2].includes(__filename) &&
        !/^node:.*(async_hooks|timers|events|event_target)/.test(found[2]),
    )
    .map(([, name = "", file, line]) => ({ name: name.replace(/ \[as .*/, ""), file, line }));
  const isOutside = ({ file, line }) => line && !file.startsWith("node:");
  const setter = frames.find(isOutside);
  // Node's own timers, such as a socket's, only end a wait, and the SDK's waits for the trial.
  if (!setter || setter.file.includes(__dirname)) return null;
  const callers = frames.filter(({ line }) => line);
  const timesASocket = /setStreamTimeout/.test(callers[0].name) && setter === callers[1];
  if (!isActive && !isRunning && setter !== callers[0] && !timesASocket) return null;
  const library = /.*node_modules[\\/]((?:@[^\\/]+[\\/])?[^\\/]+)/.exec(setter.file)?.[1].replace("\\", "/");
  const kind = KINDS[type] ?? "a computation";
  // A pool lets go of its workers while they have no job, and a client times its idle sockets.
  if (library && (timesASocket || (isRunning && !isActive))) return null;
  if (library) return isOver || HOUSEKEEPING.test(library) ? null : { kind: `${kind} of`, name: library };
  if (resource._onTimeout?.name && !timesASocket)
    return { kind: `${kind} for`, name: resource._onTimeout.name };
  const waits = frames.slice(0, 3).findLastIndex(({ name }) => WAITS.test(name));
  const { name, file, line } = frames.slice(waits + 1).find(isOutside) ?? setter;
  const isNamed = name && !/<anonymous>|_onTimeout/.test(name);
  return { kind: `${kind} in`, name: isNamed ? name : `${file.split(/[\\/]/).at(-1)}:${line}` };
}

function isCryptoJob(type) {
  return type.endsWith("REQUEST") && !type.startsWith("HTTP");
}

/** Searches the heap, which is slow, and tells nothing of who set them. */
function existingTimers() {
  const session = new (require("node:inspector").Session)();
  // A session in its own thread answers at once, and opens no port.
  const ask = (method, parameters, answer) => (
    session.post(method, parameters, (_, got) => (answer = got)),
    answer
  );
  const probe = setTimeout(() => {});
  clearTimeout(probe);
  const shared = (globalThis.replayproofTimers = { prototype: Object.getPrototypeOf(probe) });
  session.connect();
  const { result } = ask("Runtime.evaluate", { expression: "replayproofTimers.prototype" });
  const { objects } = ask("Runtime.queryObjects", { prototypeObjectId: result.objectId });
  const functionDeclaration = "function () { replayproofTimers.found = this; }";
  ask("Runtime.callFunctionOn", { objectId: objects.objectId, functionDeclaration });
  session.disconnect();
  delete globalThis.replayproofTimers;
  return shared.found;
}

module.exports = { pendingWork };
