// The rubric beside the item: holds the draft, and shows it.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const DIGITS = "1234567890";

export const blank = () => ({ answers: {}, cannot_tell: false, comment: "", failure_tags: [], step: null });

// On a scale, a digit always means that point: other choices are numbered.
function giveKeys(buttons, kind) {
  const values = buttons.map(({ value }) => value);
  const isOwnKey = (value) => kind === "scale" && /^-?\d$/.test(value);
  const ten = values.includes("0") ? "=" : "0";
  buttons.forEach((button, index) => {
    const { value } = button;
    const key = values.some(isOwnKey) ? (isOwnKey(value) ? value : value === "10" && ten) : DIGITS[index];
    if (!key) return;
    button.dataset.key = button.ariaKeyShortcuts = key;
    if (key !== value) button.append(" ", Object.assign(document.createElement("kbd"), { textContent: key, ariaHidden: true }));
  });
}

export class Sheet {
  questions = all(".question");
  draft = blank();
  marked = 0;
  tagging = false;
  // A minus that waits for its digit.
  sign = "";

  // `changed` is told after each edit; `answered` after a choice.
  constructor({ changed, answered }) {
    Object.assign(this, { changed, answered });
    for (const question of this.questions) {
      giveKeys(all(".choice", question), question.dataset.kind);
      question.addEventListener("click", ({ target }) => {
        if (target.closest(".choice")) this.choose(question, target.closest(".choice").value);
      });
      question.addEventListener("input", ({ target }) => this.#answer(question, target.value));
    }
    giveKeys(all(".tag"));
    for (const tag of all(".tag")) tag.addEventListener("click", () => this.#toggleTag(tag.value));
    byId("note").addEventListener("input", ({ target }) => this.#edit({ comment: target.value }));
    byId("item").addEventListener("click", ({ target }) => {
      if (target.matches(".point")) this.#pointAt(target.ariaPressed === "true" ? null : target.closest(".entry"));
    });
  }

  get isOneKey() {
    return this.questions.length === 1 && this.questions[0].dataset.kind !== "text";
  }

  get unanswered() {
    const open = this.questions.filter(({ dataset }) => !this.draft.answers[dataset.metric]?.trim());
    const required = open.find(({ dataset }) => !("optional" in dataset));
    return this.draft.cannot_tell ? null : (required ?? (open.length === this.questions.length ? open[0] : null));
  }

  load(draft) {
    this.draft = structuredClone(draft);
    this.marked = 0;
    this.sign = "";
    this.tagging = false;
    byId("note").value = draft.comment;
    for (const text of all(".question textarea")) text.value = draft.answers[text.parentElement.dataset.metric] ?? "";
    this.#show();
  }

  // Into the marked question if it takes text, so that typing there fires no key.
  focus() {
    (this.questions[this.marked].querySelector("textarea") ?? byId("item")).focus({ preventScroll: true });
  }

  leaveText(field, goOn) {
    const next = this.questions.indexOf(field.closest(".question")) + 1;
    byId("item").focus({ preventScroll: true });
    if (goOn && next > 0 && next < this.questions.length) this.mark(next);
  }

  press(key) {
    const question = this.questions[this.marked];
    const passOrFail = question.dataset.kind === "pass_fail" && { p: "1", f: "2" }[key];
    const group = this.tagging && !passOrFail ? byId("tags") : question;
    const typed = this.sign + key;
    this.sign = key === "-" ? key : "";
    this.tagging = false;
    group.querySelector(`[data-key="${passOrFail || typed}"]`)?.click();
    this.#show();
  }

  choose(question, value) {
    this.#answer(question, value);
    this.mark(Math.min(this.questions.indexOf(question) + 1, this.questions.length - 1));
    this.answered();
  }

  cannotTell() {
    for (const text of all(".question textarea")) text.value = "";
    this.#edit({ answers: {}, cannot_tell: true });
  }

  mark(index) {
    this.marked = index % this.questions.length;
    this.#show();
    const question = this.questions[this.marked];
    question.scrollIntoView({ block: "nearest" });
    if (!("optional" in question.dataset) || index !== this.questions.length - 1) question.querySelector("textarea")?.focus();
  }

  startTagging(on = true) {
    this.tagging = on && !!byId("tags");
    if (this.tagging) byId("extras").open = true;
    this.#show();
  }

  writeNote() {
    byId("extras").open = true;
    byId("note").focus();
  }

  movePointer(by) {
    const entries = all(".entry");
    const at = entries.indexOf(document.querySelector(".entry.wrong"));
    const next = by && (at < 0 ? entries.at(by > 0 ? 0 : -1) : (entries[at + by] ?? entries[at]));
    this.#pointAt(next || null);
    if (next) next.scrollIntoView({ block: "center" });
  }

  #pointAt(entry) {
    this.#edit({ step: entry && { run_id: entry.dataset.run, position: Number(entry.dataset.position) } });
  }

  #toggleTag(tag) {
    const tags = this.draft.failure_tags;
    this.#edit({ failure_tags: tags.includes(tag) ? tags.filter((each) => each !== tag) : [...tags, tag] });
  }

  #answer(question, value) {
    this.#edit({ answers: { ...this.draft.answers, [question.dataset.metric]: value }, cannot_tell: false });
  }

  #edit(changes) {
    Object.assign(this.draft, changes);
    this.#show();
    this.changed();
  }

  #show() {
    const { answers, cannot_tell, failure_tags, step } = this.draft;
    this.questions.forEach((question, index) => {
      question.classList.toggle("marked", index === this.marked && !this.tagging);
      for (const choice of all(".choice", question)) choice.ariaPressed = answers[question.dataset.metric] === choice.value;
    });
    for (const tag of all(".tag")) tag.ariaPressed = failure_tags.includes(tag.value);
    byId("tags")?.classList.toggle("marked", this.tagging);
    document.querySelector("[data-do=cannotTell]").ariaPressed = cannot_tell;

    const wrong = step && document.querySelector(`.entry[data-run="${CSS.escape(step.run_id)}"][data-position="${step.position}"]`);
    for (const entry of [...all(".entry.wrong"), ...(wrong ? [wrong] : [])]) {
      entry.classList.toggle("wrong", entry === wrong);
      entry.lastElementChild.ariaPressed = entry === wrong;
    }
    const name = wrong?.querySelector("summary code") ?? wrong?.querySelector(".speaker");
    byId("pointed").textContent = wrong
      ? `Went wrong at step ${all(".entry").indexOf(wrong) + 1}: ${name.textContent}`
      : "To point at the step that went wrong, press J or K, or its flag.";
  }
}
