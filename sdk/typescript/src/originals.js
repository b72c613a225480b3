"use strict";
// JavaScript cannot take the code out of a function, so a caller that kept the original could still run it.
// Node's own inspector stops the process at the function's first statement. It opens no port.

const EXIT_CODE = 70;
const MOST_WRAPPERS = 4;
// By breakpoint: the tool's name and the function's.
const watched = new Map();
let session;

const plain = (name) => name.replace(/[-_. ]/g, "").toLowerCase();

/** Also stops a function of the tool's name that `body` binds, decorates or calls. */
function stopDirectCalls(body, name, key) {
  if (!process.features.inspector) return;
  session ??= connect();
  const holder = "replayproof-sdk.original";
  globalThis[Symbol.for(holder)] = body;
  const { result } = ask("Runtime.evaluate", { expression: `globalThis[Symbol.for("${holder}")]` });
  delete globalThis[Symbol.for(holder)];
  for (const [objectId, own] of originals(result, [name, key].map(plain), 0)) {
    watched.set(ask("Debugger.setBreakpointOnFunctionCall", { objectId }).breakpointId, [name, own]);
  }
}

function* originals(fn, toolNames, depth) {
  const parts = partsOf(fn);
  const own = String(parts.get("name")?.value);
  const scopes = [...partsOf(parts.get("[[Scopes]]")).values()].filter((scope) => scope?.objectId);
  // What another function made, such as a decorator's wrapper, may be shared with code that is no tool.
  const isTopLevel = scopes.length > 0 && !/^(?:Closure \(|Block)/.test(scopes[0].description);
  const bound = parts.get("[[TargetFunction]]");
  if (!bound && (toolNames.includes(plain(own)) || (depth === 0 && isTopLevel))) yield [fn.objectId, own];
  if (depth === MOST_WRAPPERS) return;
  const mentioned = new Set(fn.description.match(/(?<![\w$.])[A-Za-z_$][\w$]*/g));
  const variables = scopes.filter((scope) => scope.description !== "Global").flatMap((s) => [...partsOf(s)]);
  const used = variables.filter(([variable]) => mentioned.has(variable)).map(([, value]) => value);
  for (const inner of bound ? [bound] : used) {
    if (inner?.type !== "function") continue;
    const isNamed = toolNames.includes(plain(String(partsOf(inner).get("name")?.value)));
    // A top-level function's other callees are its helpers, and no wrappers around the tool.
    if (isNamed || !isTopLevel) yield* originals(inner, toolNames, depth + 1);
  }
}

/** An inspected value's own and internal properties, by name. */
function partsOf(value) {
  if (!value?.objectId) return new Map();
  const found = ask("Runtime.getProperties", { objectId: value.objectId, ownProperties: true });
  const properties = [...(found.result ?? []), ...(found.internalProperties ?? [])];
  return new Map(properties.map((each) => [each.name, each.value]));
}

/** In the same thread, the inspector answers before `post` returns. */
function ask(method, parameters) {
  let answer;
  session.post(method, parameters, (_, result) => (answer = result));
  return answer ?? {};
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
