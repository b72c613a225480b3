// The review page: which item is on screen, and what each key does. It moves on at once, and saves behind.

import { Outbox } from "./outbox.js";
import { blank, Sheet } from "./sheet.js";
import { keep, recall, setup } from "./storage.js";

// A press this soon after a new item appears is a bounce or a double press: nobody has read it yet.
const BOUNCE_MS = 300;
// Well within the server's lease. A page that nobody touches lets its items go.
const RENEW_MS = 60_000;
const IDLE_MS = 10 * 60_000;
const MOST_KEPT = 30;

const byId = (id) => document.getElementById(id);
const button = (name) => document.querySelector(`[data-do=${name}]`);

const narrow = matchMedia("(max-width: 860px)");
const items = new Map();
let upcoming = [];
let history = setup.history;
// An index into `history` while the person looks back, else null.
let lookingAt = null;
// The last action, if it revised an earlier item: its id and the answer that it replaced.
let revised = null;
// Actions that the server refused, until the person dismisses the notice.
let refusals = 0;
// The queue is closed, or no longer this person's.
let shutOut = false;
let undoneAt = -Infinity;
let counts = null;
let onScreen;
let readyAt = 0;
let touchedAt = Date.now();

const wantedId = () => (lookingAt === null ? upcoming[0] : history[lookingAt]);
const current = () => (shutOut ? undefined : items.get(wantedId()));
const isReady = () => performance.now() >= readyAt;

const sheet = new Sheet({
  changed: () => current() && keep(`draft:${wantedId()}`, sheet.draft),
  answered: () => sheet.isOneKey && !setup.adjudicating && actions.save(),
});

const outbox = new Outbox({
  loaded: () => [...items.keys()],
  received(answer) {
    for (const item of answer.items) items.set(item.id, item);
    counts = answer;
    const undone = outbox.waiting.filter(({ action }) => action === "undo").map((step) => step.arguments.item_id);
    const held = answer.held.filter((id) => !history.includes(id));
    const lost = upcoming.length && !held.includes(upcoming[0]) && !undone.includes(upcoming[0]);
    if (lost && lookingAt === null) say("That item was answered in another tab, or someone else has it now.");
    upcoming = [...new Set([...upcoming.filter((id) => held.includes(id) || undone.includes(id)), ...held])];
    if (byId("dismiss").hidden) byId("trouble").hidden = true;
    show();
  },
  refused(step, message) {
    const id = step.arguments?.item_id;
    if (step.action === "submit") keep(`draft:${id}`, draftOf(step.arguments));
    if (step.action === "undo") upcoming = upcoming.filter((each) => each !== id);
    else history = history.filter((each) => each !== id);
    items.delete(id);
    lookingAt = null;
    refusals += !!id;
    shutOut ||= !id && !step.open;
    say("");
    complain(refusals ? `${refusals} of your actions could not be saved. ${message}` : message, shutOut ? null : "dismiss");
    if (id) outbox.ask({ action: "fetch" });
    show();
  },
  stalled({ signedOut, passing }) {
    const kept = outbox.waiting.length ? ` ${outbox.waiting.length} not saved yet; this browser keeps them.` : "";
    complain(signedOut ? `You are signed out.${kept}` : `${passing}${kept} Trying again.`, signedOut ? "sign-in" : "retry");
  },
});

function draftOf(given) {
  return Object.fromEntries(Object.keys(blank()).map((name) => [name, given[name]]));
}

function say(text) {
  byId("hint").textContent = text;
}

function complain(text, way) {
  byId("trouble").hidden = false;
  byId("trouble-text").textContent = text;
  for (const id of ["sign-in", "retry", "dismiss"]) byId(id).hidden = id !== way;
}

function showProgress() {
  const unsent = outbox.waiting.length;
  byId("saving").textContent = unsent ? "Saving…" : refusals ? `${refusals} not saved` : counts ? "All saved" : "";
  if (!counts) return;
  Object.assign(byId("progress"), { max: counts.submitted + counts.left || 1, value: counts.submitted });
  byId("tally").textContent = `${counts.submitted} done, ${counts.left} left`;
  Object.assign(byId("unskip"), { hidden: !counts.skipped, textContent: `Review the ${counts.skipped} that you skipped` });
}

function show() {
  const item = current();
  const finished = !shutOut && !wantedId() && !!counts && !outbox.waiting.length;
  showProgress();
  byId("finished").hidden = !finished;
  byId("item").hidden = finished || shutOut;
  button("save").hidden = sheet.isOneKey && !setup.adjudicating && lookingAt === null;
  byId("answering").disabled = !item || item.final;
  for (const name of ["save", "cannotTell"]) button(name).disabled = !item || item.final;
  button("skip").disabled = !item;
  button("skip").firstElementChild.textContent = lookingAt === null ? "Skip" : "Forward";
  if (!setup.adjudicating) {
    button("undo").disabled = shutOut || !history.length || !!item?.final;
    button("back").disabled = shutOut || (lookingAt ?? history.length) === 0;
  }
  byId("revising").hidden = lookingAt === null;
  byId("revising").textContent = item?.final
    ? "An earlier item. An adjudicator has decided it, so it cannot be changed."
    : "An earlier item. Changes count once you answer again or save. If you have looked at scores since, they are no longer blind.";
  if (item === onScreen) return;
  onScreen = item;
  // The server's own template, in which recorded text is escaped.
  byId("item").innerHTML = item?.html ?? '<p class="muted">Loading…</p>';
  sheet.load(item ? recall(`draft:${item.id}`, item.saved ?? { ...blank(), ...item.remarks }) : blank());
  delete byId("item").dataset.ready;
  if (!item) return finished && byId("finished").focus();
  readyAt = performance.now() + BOUNCE_MS;
  setTimeout(() => onScreen === item && isReady() && (byId("item").dataset.ready = item.id), BOUNCE_MS + 5);
  if (narrow.matches) document.querySelector("main h1").scrollIntoView();
  else scrollTo(0, 0);
  sheet.focus();
}

function moveOn(done) {
  if (lookingAt === null) history.push(upcoming.shift());
  lookingAt = null;
  for (const id of history.slice(0, -MOST_KEPT)) items.delete(id);
  say(done);
  show();
}

function lookAt(index) {
  lookingAt = index < history.length ? index : null;
  if (wantedId() && !current()) outbox.ask({ action: "fetch", open: wantedId() });
  say("");
  show();
}

function submit(item, answer) {
  item.saved = answer;
  outbox.add("submit", { item_id: item.id, run_revisions: item.run_revisions, ...answer });
  keep(`draft:${item.id}`, null);
}

function takeBack(id) {
  const item = items.get(id);
  if (item?.saved) keep(`draft:${id}`, { ...item.saved, answers: {}, cannot_tell: false });
  if (item) items.set(id, { ...item, saved: null });
  history = history.filter((each) => each !== id);
  upcoming.unshift(id);
  lookingAt = null;
  outbox.add("undo", { item_id: id });
  say("Taken back. Answer it again.");
  show();
}

const actions = {
  save() {
    const item = current();
    if (!item || item.final) return;
    if (sheet.unanswered) {
      sheet.mark(sheet.questions.indexOf(sheet.unanswered));
      return say("Answer the marked question, or choose “Cannot tell”.");
    }
    revised = lookingAt === null ? null : { id: item.id, before: item.saved };
    submit(item, sheet.draft);
    const answer = item.saved.cannot_tell ? "cannot tell" : sheet.isOneKey && Object.values(item.saved.answers)[0];
    moveOn(answer ? `Last answer: ${answer}.` : "Last item answered.");
  },
  cannotTell() {
    sheet.cannotTell();
    if (!setup.adjudicating) actions.save();
  },
  skip() {
    if (lookingAt !== null) return lookAt(lookingAt + 1);
    revised = null;
    outbox.add("skip", { item_id: wantedId() });
    moveOn("Last item skipped.");
  },
  undo() {
    if (performance.now() < undoneAt + BOUNCE_MS) return;
    undoneAt = performance.now();
    const { id, before } = lookingAt === null ? (revised ?? { id: history.at(-1) }) : { id: wantedId() };
    revised = null;
    if (before && items.has(id)) {
      submit(items.get(id), before);
      lookAt(history.indexOf(id));
      return say("Your earlier answer stands again.");
    }
    takeBack(id);
  },
  back: () => lookAt((lookingAt ?? history.length) - 1),
  help: () => byId("help").showModal(),
};

const KEYS = {
  Enter: () => button("save").click(),
  c: () => button("cannotTell").click(),
  s: () => button("skip").click(),
  u: () => button("undo")?.click(),
  b: () => button("back")?.click(),
  "?": actions.help,
  n: () => sheet.writeNote(),
  q: () => sheet.mark(sheet.marked + 1),
  t: () => sheet.startTagging(),
  Escape: () => sheet.startTagging(false),
  j: () => sheet.movePointer(1),
  k: () => sheet.movePointer(-1),
  x: () => sheet.movePointer(0),
  o() {
    const calls = [...document.querySelectorAll("#item .call")];
    const open = calls.some((call) => !call.open);
    for (const call of calls) call.open = open;
  },
};

document.addEventListener("keydown", (event) => {
  touchedAt = Date.now();
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey || byId("help").open) return;
  if (event.target.matches("textarea, input, select")) {
    if (event.key === "Escape" || (event.key === "Enter" && !event.shiftKey)) {
      event.preventDefault();
      sheet.leaveText(event.target, event.key === "Enter");
    }
    return;
  }
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const action = KEYS[key] ?? (/^[-=0-9pf]$/.test(key) && (() => sheet.press(key)));
  // Enter belongs to a focused link or button, but not to an answer that was just clicked.
  const taken = key === "Enter" && event.target.matches("a, summary, button:not(.choice[aria-pressed=true])");
  if (!action || taken || !byId("keys-on").checked) return;
  event.preventDefault();
  if (!event.repeat || "jk".includes(key)) action();
});

// Keys act by clicking, so this one guard holds for keyboard, mouse and touch.
byId("rubric").addEventListener(
  "click",
  (event) => {
    touchedAt = Date.now();
    if (isReady() || !event.target.closest(".choice, [data-do=save], [data-do=cannotTell], [data-do=skip]")) return;
    event.stopPropagation();
    say("That came too soon after the last, and was ignored as a double press.");
  },
  { capture: true },
);
for (const each of document.querySelectorAll("[data-do]")) each.addEventListener("click", actions[each.dataset.do]);
byId("retry").addEventListener("click", () => outbox.flush());
byId("dismiss").addEventListener("click", () => {
  byId("trouble").hidden = byId("dismiss").hidden = true;
  refusals = 0;
  showProgress();
});
byId("unskip").addEventListener("click", () => {
  history = history.filter((id) => items.get(id)?.saved);
  outbox.ask({ action: "unskip" });
});
byId("keys-on").checked = recall("keys", true);
byId("keys-on").addEventListener("change", ({ target }) => keep("keys", target.checked));
addEventListener("scroll", () => (touchedAt = Date.now()));
// Another tab on this queue has saved something, perhaps the item on this screen.
addEventListener("storage", ({ key, newValue }) => key === `${setup.storage}:outbox` && newValue === "[]" && outbox.ask({ action: "fetch" }));
addEventListener("online", () => outbox.flush());
addEventListener("pagehide", () => outbox.leave());
setInterval(() => Date.now() - touchedAt < IDLE_MS && outbox.ask({ action: "fetch" }), RENEW_MS);

// On a phone the rubric shares the screen with the item, so it starts folded.
if (narrow.matches) for (const part of document.querySelectorAll("#rubric details")) part.open = false;
for (const { action, arguments: sent } of outbox.waiting) {
  history = history.filter((id) => id !== sent.item_id);
  if (action !== "undo") history.push(sent.item_id);
}
outbox.ask({ action: "fetch" });
show();
