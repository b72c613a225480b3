"use strict";
// Tells the trial what this process is at work on, whenever it asks.

const { Service, inTest } = require("./service.js");

/** Names this process to the trial, if it reports. */
let reporter;

function startReports() {
  // Bun and Deno do not tell of their timers, so the trial must not take their silence for idleness.
  if (!inTest() || !process.env.REPLAYPROOF_REPORT_WORK || process.versions.bun || process.versions.deno)
    return;
  reporter = { process: process.pid, thread: require("node:worker_threads").threadId };
  report(require("./pendingWork.js").pendingWork).catch(() => {});
}

async function report(pendingWork) {
  const service = new Service();
  let work = [];
  while ((await service.post("work", { ...reporter, work }, 0, { unref: true })).more) {
    // Node tells of a cleared timer only in the next round of its loop.
    await new Promise(setImmediate);
    work = pendingWork(Number(new URL(service.url).port));
    // On one connection `chat` waits for the trial. Another request, or a file's, is about to be answered.
    if (process.getActiveResourcesInfo().filter((kind) => /^TCPSocket|Req/.test(kind)).length > 1)
      work.push({ kind: "a wait for", name: "input", idle: true });
  }
}

module.exports = { reporter: () => reporter, startReports };
