"use strict";
// Tells the trial what this process is at work on, whenever it asks.

const { Service, inTest } = require("./service.js");

// Timers are followed one by one, and the others are the standard streams.
const NO_WAIT = ["Timeout", "Immediate", "PipeWrap", "TTYWrap"];

/** Names this process to the trial, if it reports. */
let reporter;

function startReports() {
  if (!inTest() || !process.env.REPLAYPROOF_REPORT_WORK) return;
  reporter = { process: process.pid, thread: require("node:worker_threads").threadId };
  report(require("./timers.js").pendingTimers).catch(() => {});
}

async function report(pendingTimers) {
  const service = new Service();
  let work = [];
  while ((await service.post("work", { ...reporter, work }, 0, { unref: true })).more) {
    // Node tells of a cleared timer only in the next round of its loop.
    await new Promise(setImmediate);
    work = pendingTimers();
    // One socket is that on which `chat` waits for the trial.
    if (process.getActiveResourcesInfo().filter((kind) => !NO_WAIT.includes(kind)).length > 1)
      work.push({ kind: "a wait for", name: "input", idle: true });
  }
}

module.exports = { reporter: () => reporter, startReports };
