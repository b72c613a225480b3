"use strict";
// JavaScript cannot take the code out of a function, so a caller that kept the original could still run it.
// Node's own inspector stops the process at the function's first statement. It opens no port.

const EXIT_CODE = 70;
// By breakpoint: the tool's name and the function's.
const watched = new Map();
let session;

const plain = (name) => name.replace(/[-_. ]/g, "").toLowerCase();

/** Leaves alone a function that is named otherwise than its tool, which may be a helper that others share. */
function stopDirectCalls(body, name, key) {
  if (!process.features.inspector || ![name, key].map(plain).includes(plain(String(body.name)))) return;
  session ??= connect();
  const holder = "replayproof-sdk.original";
  globalThis[Symbol.for(holder)] = body;
  // In the same thread, the inspector answers before `post` returns.
  session.post("Runtime.evaluate", { expression: `globalThis[Symbol.for("${holder}")]` }, (_, found) =>
    session.post("Debugger.setBreakpointOnFunctionCall", { objectId: found?.result.objectId }, (_, set) =>
      watched.set(set?.breakpointId, [name, body.name]),
    ),
  );
  delete globalThis[Symbol.for(holder)];
}

function connect() {
  const opened = new (require("node:inspector").Session)();
  opened.connect();
  opened.on("Debugger.paused", ({ params }) => {
    // A breakpoint holds for every function that was made from the same source.
    const hit = (params.hitBreakpoints ?? []).map((id) => watched.get(id) ?? []);
    const [name] = hit.find(([, own]) => own === params.callFrames[0].functionName) ?? [];
    if (name === undefined) return;
    const cause = `The original ${name} was called, and was stopped before it wrote for real.`;
    require("node:fs").writeSync(2, `${cause} Use the function that wrapTools returns.\n`);
    process.exit(EXIT_CODE);
  });
  opened.post("Debugger.enable");
  return opened;
}

module.exports = { stopDirectCalls };
