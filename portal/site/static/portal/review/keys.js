// What a key does. People also type sentences when no box has the focus, so:
//
// - No letter sends anything. Cannot tell, skip and undo wait for Enter, and other letters only edit the draft.
// - The digit that answers a one-question rubric saves only if no other key follows it.
// - Keys pressed without a pause are a burst. Once a burst turns out to be text, all that it did is taken back,
//   and its characters go into a text box, which takes the focus.

import { choose, commands, mark, markedBox, setDraft, takesAnswer, textIn, write } from "./commands.js";
import { isEditable, isOneKey, shown, undoTarget } from "./state.js";

const BURST_MS = 1000;
const SAVE_AFTER_MS = 500;
const NEEDS_ENTER = { c: "cannotTell", s: "skip", u: "undo" };

const isLetter = (key) => /^\p{L}$/u.test(key);
export const needsEnter = (pending) => Object.values(NEEDS_ENTER).includes(pending?.kind);

function beginBurst(state, { now }, more) {
  state.burst = { text: "", at: now, earlier: state.earlier, marked: state.marked, drafts: {}, box: null, ...more };
}

function movePointer(state, { entries }, by) {
  const { step } = shown(state);
  const at = entries.findIndex((each) => each.run_id === step?.run_id && each.position === step?.position);
  const next = at < 0 ? entries.at(by > 0 ? 0 : -1) : (entries[at + by] ?? entries[at]);
  commands.point(state, { step: next ?? null });
  state.effects.revealStep = true;
}

function waitForEnter(state, key, possible) {
  state.pending = { kind: possible ? NEEDS_ENTER[key] : "unknown", key };
}

function answer(state, event, key, pending) {
  const question = state.questions[state.marked];
  const passOrFail = question.kind === "pass_fail" && { p: "1", f: "2" }[key];
  const group = pending?.kind === "tag" && !passOrFail ? state.tags : question;
  const value = group.choices[group.keys.indexOf(passOrFail || (pending?.kind === "minus" ? `-${key}` : key))];
  if (group.kind === "text" && isEditable(state)) return typeBurst(state);
  if (value === undefined) return void (state.pending = { kind: "unknown", key });
  if (group === state.tags) return commands.tag(state, { value });
  if (!takesAnswer(state, event)) return;
  state.effects.focus = "item";
  state.hint = isOneKey(state) && passOrFail ? "Press Enter to save." : "";
  choose(state, state.marked, value);
  if (isOneKey(state) && !passOrFail) state.pending = { kind: "save", key, at: event.now + SAVE_AFTER_MS };
}

const SHORTCUTS = {
  c: (state) => waitForEnter(state, "c", isEditable(state)),
  s: (state, event) => (state.earlier ? commands.skip(state, event) : waitForEnter(state, "s", isEditable(state))),
  u: (state) => waitForEnter(state, "u", undoTarget(state)),
  b: commands.back,
  "?": commands.help,
  n: (state) => isEditable(state) && (state.effects.focus = "note"),
  q: (state) => isEditable(state) && mark(state, state.marked + 1),
  t: (state) => isEditable(state) && state.tags.choices.length && (state.pending = { kind: "tag" }),
  j: (state, event) => movePointer(state, event, 1),
  k: (state, event) => movePointer(state, event, -1),
  x: (state) => commands.point(state, { step: null }),
  o: (state) => (state.effects.toggleCalls = true),
  "-": (state) => (state.pending = { kind: "minus" }),
};

function isText(state, event, key, previous) {
  const { pending } = state;
  if (!(Object.hasOwn(SHORTCUTS, key) || /^[=0-9pf]$/.test(key)) || (event.shift && isLetter(key))) return true;
  // Another choice's digit mends a slip. On a scale, two digits are more likely one number.
  const { kind, keys } = state.questions[0];
  if (pending?.kind === "save") return !(pending.key && kind !== "scale" && keys.includes(key));
  if (state.dialog) return true;
  if (needsEnter(pending) || pending?.kind === "unknown") return !!previous;
  // O and U are the only vowels among the keys, so a word made of keys alone has one beside another letter.
  return isLetter(previous) && isLetter(key) && /[ou]/i.test(previous + key);
}

function typeBurst(state) {
  const { text, earlier, marked, drafts, box } = state.burst;
  Object.assign(state, { burst: null, pending: null, dialog: null, earlier, marked });
  for (const [id, draft] of Object.entries(drafts)) setDraft(state, id, draft);
  typeInto(state, box, text);
}

export function typeInto(state, wantedBox, text) {
  const box = isEditable(state) ? (wantedBox ?? markedBox(state) ?? "note") : "loose";
  const before = textIn(state, box);
  if (typeof box === "number") state.marked = box;
  write(state, { box, text: before + (/\S$/.test(before) && /^\S/.test(text) ? " " : "") + text });
  Object.assign(state.effects, { focus: box, typed: true });
  state.hint = box === "note" ? "What you type goes into the note. Enter or Esc stops typing." : "";
}

function inBox(state, event) {
  const { key, box } = event;
  state.burst = null;
  if (key !== "Escape" && (key !== "Enter" || event.shift)) return false;
  Object.assign(state, { hint: "", effects: { focus: "item" } });
  if (key === "Escape") return true;
  const isLast = box === state.questions.length - 1;
  if (isLast && !textIn(state, box)) commands.save(state, event);
  else {
    // If words follow, this Enter was a line break.
    beginBurst(state, event, { text: "\n", box });
    if (typeof box === "number" && !isLast) mark(state, box + 1);
  }
  return true;
}

function enter(state, event) {
  const { pending, burst } = state;
  if (event.onControl && !pending && !burst) return false;
  Object.assign(state, { pending: null, burst: null });
  if (needsEnter(pending)) commands[pending.kind](state, event);
  else if (burst?.text === "\n") {
    // If words follow, this Enter was an empty line.
    state.burst = { ...burst, text: "\n\n", at: event.now };
    state.pending = { kind: "save", at: event.now + SAVE_AFTER_MS };
  } else if (pending?.kind !== "unknown") commands.save(state, event);
  return true;
}

function character(state, event) {
  const key = event.key.toLowerCase();
  // A space by itself scrolls, or presses the button that has the focus.
  if (key === " " && !state.burst) return false;
  // No word begins with digits and goes on in letters, so those were answers or tags, and stay.
  const followsAnswers = isLetter(key) && !state.pending && /^(t?\d)+$/.test(state.burst?.text);
  if (!state.burst || followsAnswers) beginBurst(state, event);
  const { burst, pending } = state;
  const previous = burst.text.at(-1) ?? "";
  Object.assign(burst, { text: burst.text + event.key, at: event.now });
  // Count a double press as one press.
  if (pending?.key === key) {
    if (pending.at) pending.at = event.now + SAVE_AFTER_MS;
  } else if (isText(state, event, key, previous)) typeBurst(state);
  else {
    state.pending = null;
    if (Object.hasOwn(SHORTCUTS, key)) SHORTCUTS[key](state, event);
    else answer(state, event, key, pending);
  }
  return true;
}

// Whether the page takes the key, so that the browser must not.
function take(state, event) {
  const { key, box } = event;
  if (state.dialog === "help") return false;
  if (event.composing) {
    // The input method needs a box to write into.
    if (box === null && state.keysOn) {
      if (!state.burst) beginBurst(state, event);
      typeBurst(state);
    }
    return false;
  }
  if (event.repeat && !(box === null && /^[jk]$/.test(key))) return key === state.takenKey || (key === "Enter" && !event.shift);
  if (event.modifier) {
    if (state.dialog !== "confirm" || key !== "Enter" || event.modifier === "alt") return false;
    commands.decide(state, event);
    return true;
  }
  if (box !== null) return inBox(state, event);
  if (!state.keysOn) return false;
  if ([...key].length === 1) return character(state, event);
  if (key === "Enter" && !event.shift) return !state.dialog && enter(state, event);
  if (["Escape", "Backspace", "Tab"].includes(key)) Object.assign(state, { pending: null, burst: null });
  return false;
}

export function press(state, event) {
  // However slowly it is typed, a letter after C, S or U makes a word.
  const continuesWord = state.pending?.key && isLetter(state.pending.key) && isLetter(event.key);
  if (state.burst && event.now - state.burst.at > BURST_MS && !continuesWord) {
    state.burst = null;
    if (state.pending?.kind === "unknown") state.pending = null;
  }
  const taken = take(state, event);
  state.effects.taken = taken;
  if (!event.repeat) state.takenKey = taken ? event.key : null;
}
