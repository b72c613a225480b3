// The review page. Whatever happens becomes an event, transition.js gives the next state, and that state is
// stored, shown and sent. The page moves on at once, and saves in the background.

import { leave, post } from "./network.js";
import { boxOf, entries, prepare, render, stepOf } from "./render.js";
import { currentItem, initial, isStopped, nextRequest } from "./state.js";
import { isKept, isOurs, load, save, savePlace, setup } from "./storage.js";
import { nextTick, transition } from "./transition.js";

// This is well within the server's lease. A page that nobody touches stops renewing, and loses its items.
const RENEW_MS = 60_000;
const IDLE_MS = 10 * 60_000;
const LONGEST_PAUSE_MS = 15_000;

let state = initial(setup, load());
let rendering = false;
let sending = false;
let failures = 0;
let retryTimer = null;
let tickTimer;
let touchedAt = Date.now();

function dispatch(event) {
  // Moving the focus fires events of its own.
  if (rendering) return;
  const before = state;
  const nonce = crypto.getRandomValues(new Uint32Array(4)).join("-");
  state = transition(before, { now: performance.now(), box: boxOf(document.activeElement), nonce, ...event });
  if (event.type !== "shared") save(before, state);
  if (state.counts && !state.resume) savePlace({ id: currentItem(state)?.id, marked: state.marked });
  rendering = true;
  try {
    render(state);
  } finally {
    rendering = false;
  }
  clearTimeout(tickTimer);
  if (nextTick(state)) tickTimer = setTimeout(() => dispatch({ type: "tick" }), nextTick(state) - performance.now() + 1);
  if (retryTimer === null || state.effects.retry || state.outbox.length > before.outbox.length) send();
}

async function send() {
  const request = nextRequest(state);
  if (sending || !request) return;
  clearTimeout(retryTimer);
  sending = true;
  const outcome = await post(request);
  sending = false;
  const again = outcome.type === "failed" && outcome.kind !== "barred";
  failures = again ? failures + 1 : 0;
  retryTimer = again ? setTimeout(send, Math.min(LONGEST_PAUSE_MS, 500 * 2 ** failures)) : null;
  dispatch(outcome);
}

document.addEventListener("keydown", (event) => {
  touchedAt = Date.now();
  const { key, target } = event;
  // Autofill sends a keydown with no key.
  if (!key) return;
  // AltGr, which Windows reports as Ctrl and Alt, makes characters.
  const modifier = !event.getModifierState("AltGraph") && (event.altKey ? "alt" : event.ctrlKey || event.metaKey);
  dispatch({
    type: "key",
    key,
    modifier,
    shift: event.shiftKey,
    repeat: event.repeat,
    // Safari ends a composition before its Enter, which only the key code gives away.
    composing: event.isComposing || event.keyCode === 229 || key === "Dead" || key === "Process",
    // Enter belongs to a focused link or button, but not to an answer that is chosen already.
    onControl: target.matches("a, summary, button:not(.choice[aria-pressed=true])"),
    entries: /^[jk]$/i.test(key) ? entries() : [],
  });
  if (state.effects.taken) event.preventDefault();
});

document.addEventListener("click", ({ target, detail }) => {
  touchedAt = Date.now();
  const click = { type: "click", byMouse: detail > 0 };
  const control = target.closest("[data-do]");
  // After the first click of two, the next draft's button is under the pointer.
  if (control?.dataset.do === "discard" && detail > 1) return;
  if (control) {
    const { do: command, question, id } = control.dataset;
    dispatch({ ...click, command, id, question: Number(question), value: control.value });
  } else if (target.matches(".point")) {
    dispatch({ ...click, command: "point", step: target.ariaPressed === "true" ? null : stepOf(target.closest(".entry")) });
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.id === "keys-on") dispatch({ type: "keysOn", on: target.checked });
  else if (boxOf(target) !== null) dispatch({ type: "input", box: boxOf(target), text: target.value });
});
document.addEventListener("focusin", ({ target }) => boxOf(target) !== null && dispatch({ type: "focus" }));
for (const dialog of document.querySelectorAll("dialog")) {
  // The "close" event is not used, because it comes too late for the next key.
  for (const type of ["cancel", "submit"]) {
    dialog.addEventListener(type, (event) => {
      event.preventDefault();
      dispatch({ type: "click", command: "cancel" });
    });
  }
}

addEventListener("scroll", () => (touchedAt = Date.now()));
addEventListener("storage", ({ key }) => isOurs(key) && isKept && dispatch({ ...load(), type: "shared" }));
addEventListener("online", send);
addEventListener("pagehide", () => {
  // An item with a draft stays theirs until its lease lapses: they may be typing in another tab.
  const isBusy = state.outbox.length || state.upcoming.some((id) => id in state.drafts);
  if (state.counts && !isStopped(state) && !isBusy) leave();
});
addEventListener("pageshow", ({ persisted }) => persisted && isKept && dispatch({ ...load(), type: "shared" }));
document.addEventListener("visibilitychange", () => document.hidden || dispatch({ type: "refresh" }));
// Someone who was removed from the project, or made a viewer, cannot open this page again.
addEventListener("beforeunload", (event) => {
  const hasUnsaved = state.outbox.length || state.loose || Object.keys(state.drafts).length;
  if (hasUnsaved && (!isKept || state.trouble?.kind === "barred")) event.preventDefault();
});
setInterval(() => Date.now() - touchedAt < IDLE_MS && dispatch({ type: "refresh" }), RENEW_MS);

prepare(state);
dispatch(setup.barred ? { type: "failed", kind: "barred", message: setup.barred } : { type: "tick" });
