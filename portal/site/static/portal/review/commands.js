// What a person can do, by key or by click. Each changes the copy of the state that transition.js made.

import {
  answerOf, answerTo, blank, currentId, historyOf, isEditable, isOneKey, previousId, same, shown,
  submitted, unanswered, undoTarget, unedited, withoutVerdict,
} from "./state.js";

// A press this soon after a new item appears is a bounce or a double press: nobody has read it yet.
export const BOUNCE_MS = 300;

export function takesAnswer(state, { now }) {
  if (!isEditable(state)) return false;
  if (now < state.readyAt) state.hint = "That came too soon after the last, and was ignored as a double press.";
  return now >= state.readyAt;
}

export function setDraft(state, id, draft) {
  if (state.burst && !(id in state.burst.drafts)) state.burst.drafts[id] = state.drafts[id] ?? null;
  const isEdited = draft && [unedited(state, id), submitted(state, id) ?? blank()].some((each) => !same(state, draft, each));
  if (isEdited) state.drafts[id] = draft;
  else delete state.drafts[id];
}

function edit(state, changes) {
  if (isEditable(state)) setDraft(state, currentId(state), { ...shown(state), ...changes, marked: state.marked });
}

// A box is "note", "loose", or the index of a text question.
export function textIn(state, box) {
  if (box === "loose") return state.loose;
  return box === "note" ? shown(state).comment : answerTo(shown(state), state.questions[box]);
}

export function write(state, { box, text }) {
  if (box === "loose") return void (state.loose = text);
  if (box === "note") return edit(state, { comment: text });
  const { answers, cannot_tell } = shown(state);
  // Text is a verdict only where the rubric asks for nothing else.
  const needsChoice = state.questions.some((each) => each.kind !== "text" && !each.optional);
  edit(state, { answers: { ...answers, [state.questions[box].metric_name]: text }, cannot_tell: cannot_tell && needsChoice });
}

export const markedBox = (state) => (state.questions[state.marked].kind === "text" ? state.marked : null);

// A marked text question always takes the focus.
export function mark(state, index) {
  state.marked = index % state.questions.length;
  edit(state, {});
  Object.assign(state.effects, { reveal: state.marked, focus: markedBox(state) ?? state.effects.focus });
}

export function choose(state, question, value) {
  edit(state, { answers: { ...shown(state).answers, [state.questions[question].metric_name]: value }, cannot_tell: false });
  mark(state, Math.min(question + 1, state.questions.length - 1));
}

export function ask(state, request) {
  state.wanted = { action: "fetch", ...state.wanted, ...request };
}

export function lookAt(state, id) {
  state.earlier = id ?? null;
  state.hint = "";
  // Fetch it even if it is loaded, since it may have been changed elsewhere, decided or erased.
  if (id) ask(state, { open: id });
}

function send(state, action, args, { nonce }) {
  state.outbox.push({ action, arguments: args, key: nonce });
  // Once an answer is sent, later keys must not turn its key presses back into text.
  state.burst = null;
}

function submit(state, id, answer, event) {
  const about = { item_id: id, run_revisions: state.items[id].run_revisions, first: !submitted(state, id) };
  send(state, "submit", { ...about, ...answer }, event);
  delete state.drafts[id];
}

function store(state, event) {
  const [id, answer] = [currentId(state), shown(state)];
  const before = submitted(state, id);
  state.revised = before && { id, before };
  submit(state, id, answer, event);
  state.earlier = null;
  const verdict = answer.cannot_tell ? "cannot tell" : isOneKey(state) && answerTo(answer, state.questions[0]);
  state.hint = verdict ? `Last answer: ${verdict}.` : "Last item answered.";
}

export const commands = {
  choose(state, event) {
    if (!takesAnswer(state, event)) return;
    choose(state, event.question, event.value);
    if (isOneKey(state)) commands.save(state, event);
  },
  tag(state, { value }) {
    const tags = shown(state).failure_tags;
    edit(state, { failure_tags: tags.includes(value) ? tags.filter((each) => each !== value) : [...tags, value] });
  },
  point: (state, { step }) => edit(state, { step }),
  save(state, event) {
    if (!takesAnswer(state, event)) return;
    const open = unanswered(state, shown(state));
    const { comment, answers } = shown(state);
    const longest = Math.max(...[comment, ...Object.values(answers)].map((text) => [...text].length));
    if (open >= 0) {
      mark(state, open);
      state.hint = "Answer the marked question, or choose “Cannot tell”.";
    } else if (longest > state.longestText) {
      const [has, most] = [longest, state.longestText].map((count) => count.toLocaleString("en"));
      state.hint = `A text has ${has} characters, and at most ${most} can be saved. Shorten it.`;
    } else if (state.adjudicating) {
      Object.assign(state, { dialog: "confirm", burst: null });
      // The second half of a double click must not land on the dialog's button.
      if (event.byMouse) state.readyAt = event.now + BOUNCE_MS;
    } else store(state, event);
  },
  decide(state, event) {
    if (state.dialog !== "confirm" || !takesAnswer(state, event)) return;
    state.dialog = null;
    store(state, event);
  },
  cannotTell(state, event) {
    if (!takesAnswer(state, event)) return;
    edit(state, { ...withoutVerdict(state, shown(state)), cannot_tell: true });
    commands.save(state, event);
  },
  skip(state, event) {
    const history = historyOf(state);
    if (state.earlier) return lookAt(state, history[history.indexOf(state.earlier) + 1]);
    if (!takesAnswer(state, event)) return;
    state.revised = null;
    send(state, "skip", { item_id: currentId(state) }, event);
    state.hint = "Last item skipped.";
  },
  undo(state, event) {
    const target = undoTarget(state);
    if (!target || event.now < state.undoneAt + BOUNCE_MS) return;
    const { id, before } = target;
    const written = withoutVerdict(state, shown(state, id));
    Object.assign(state, { undoneAt: event.now, revised: null });
    if (before) {
      submit(state, id, before, event);
      const texts = Object.entries(written.answers).filter(([, text]) => text);
      const answers = { ...before.answers, ...Object.fromEntries(texts) };
      setDraft(state, id, { ...answerOf(before), answers, comment: written.comment || before.comment, marked: 0 });
      lookAt(state, id);
      state.hint = "Your earlier answer stands again.";
      return;
    }
    send(state, "undo", { item_id: id }, event);
    if (same(state, written, blank())) delete state.drafts[id];
    else state.drafts[id] = { ...written, marked: 0 };
    Object.assign(state, { earlier: null, upcoming: [...new Set([id, ...state.upcoming])], hint: "Taken back. Answer it again." });
    mark(state, 0);
  },
  back: (state) => previousId(state) && lookAt(state, previousId(state)),
  open(state, { id }) {
    if (historyOf(state).includes(id)) return lookAt(state, id);
    if (state.upcoming.includes(id)) Object.assign(state, { earlier: null, upcoming: [...new Set([id, ...state.upcoming])] });
  },
  discard(state, { id = currentId(state) }) {
    delete state.drafts[id];
    if (id === currentId(state)) mark(state, 0);
  },
  help: (state) => (state.dialog = "help"),
  cancel: (state) => (state.dialog = null),
  unskip: (state) => ask(state, { action: "unskip", with_history: true }),
  dismiss: (state) => (state.refused = null),
  retry(state) {
    if (state.trouble) state.trouble.retrying = true;
    ask(state, { with_history: true });
    state.effects.retry = true;
  },
};
