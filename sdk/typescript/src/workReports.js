"use strict";
// Tells the trial which timers a Slack app has set, whenever it asks. Such an app never calls `chat`.

// Their timers only keep a connection alive.
const CONNECTIONS = /node_modules[\\/](@slack[\\/]socket-mode|ws|undici)[\\/]/;
const SLACK = /[\\/]@slack[\\/]/;

let started = false;

function startReports(service) {
  const wanted = process.env.REPLAYPROOF_REPORT_WORK;
  const usesSlack = () => Object.keys(require.cache ?? {}).some((file) => SLACK.test(file));
  if (started || !(wanted === "always" || (wanted === "if_slack" && usesSlack()))) return;
  started = true;
  report(service, followTimers()).catch(() => {});
}

async function report(service, timers) {
  for (let more = true; more;) {
    const pending = [...timers.values()].filter(({ timer }) => timer.hasRef());
    const work = Object.fromEntries(pending.map(({ origin }) => [origin, "a timer"]));
    ({ more } = await service.post("work", { process: process.pid, work }, 0, { unref: true }));
  }
}

/** The timers that have not ended. Those of one loop, such as a heartbeat, have the same origin. */
function followTimers() {
  const { createHook, executionAsyncId, executionAsyncResource } = require("node:async_hooks");
  const timers = new Map();
  const origins = new WeakMap();
  createHook({
    init(id, type, _trigger, resource) {
      if (type !== "Timeout" && type !== "PROMISE") return;
      const origin = origins.get(executionAsyncResource()) ?? (executionAsyncId() > 1 ? id : 0);
      origins.set(resource, origin);
      if (type === "Timeout" && isSetByTheApp()) timers.set(id, { timer: resource, origin });
    },
    destroy: (id) => void timers.delete(id),
  }).enable();
  return timers;
}

function isSetByTheApp() {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 20;
  const frames = String(new Error().stack).split("\n").slice(1);
  Error.stackTraceLimit = limit;
  const isOutside = (frame) => !/[ (]node:|\(<anonymous>\)/.test(frame) && !frame.includes(__filename);
  const setter = frames.find(isOutside);
  return setter !== undefined && !CONNECTIONS.test(setter) && !setter.includes(__dirname);
}

module.exports = { startReports };
