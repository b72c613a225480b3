// Sends the reviewer's actions in order. Each stays stored until the server has answered it, and its key
// makes sending it again harmless.

import { keep, recall } from "./storage.js";

const LONGEST_PAUSE_MS = 15_000;
const PATIENCE_MS = 20_000;

function form(step) {
  // From the cookie, since signing in again in another tab replaces the page's token.
  const token = document.cookie.match(/(?:^|; )csrftoken=([^;]+)/)?.[1];
  const fallback = document.querySelector("[name=csrfmiddlewaretoken]").value;
  return new URLSearchParams({ csrfmiddlewaretoken: token ?? fallback, step: JSON.stringify(step) });
}

async function post(step) {
  try {
    const options = { method: "POST", body: form(step), redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) };
    const response = await fetch(location.href, options);
    const isJson = response.headers.get("Content-Type") === "application/json";
    if (response.type === "opaqueredirect" || (response.status === 403 && !isJson)) return { signedOut: true };
    if (!isJson) return { passing: `The server answered with an error (${response.status}).` };
    const answer = await response.json();
    if (response.ok) return { answer };
    return response.status === 429 || response.status >= 500
      ? { passing: answer.error.message }
      : { refused: answer.error.message };
  } catch {
    return { passing: "The server cannot be reached." };
  }
}

export class Outbox {
  #busy = false;
  #asked = null;
  #failures = 0;
  #timer;

  // `desk` has loaded(), received(answer), refused(step, message) and stalled(outcome).
  constructor(desk) {
    this.desk = desk;
  }

  // Read afresh each time, since another tab on this queue shares it.
  get waiting() {
    return recall("outbox", []);
  }

  add(action, args) {
    const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    keep("outbox", [...this.waiting, { action, arguments: args, key }]);
    this.flush();
  }

  // A step that need not survive a reload.
  ask(step) {
    if (!this.#asked || step.open || step.action !== "fetch") this.#asked = step;
    this.flush();
  }

  leave() {
    if (!this.waiting.length) navigator.sendBeacon(location.href, form({ action: "leave" }));
  }

  async flush() {
    if (this.#busy) return;
    this.#busy = true;
    clearTimeout(this.#timer);
    let step;
    while ((step = this.waiting[0] ?? this.#asked)) {
      const outcome = await post({ ...step, have: this.desk.loaded() });
      if (outcome.passing || outcome.signedOut) {
        this.#timer = setTimeout(() => this.flush(), Math.min(LONGEST_PAUSE_MS, 1000 * 2 ** this.#failures++));
        this.desk.stalled(outcome);
        break;
      }
      this.#failures = 0;
      if (step.key) keep("outbox", this.waiting.filter(({ key }) => key !== step.key));
      if (step === this.#asked) this.#asked = null;
      if (outcome.refused) this.desk.refused(step, outcome.refused);
      else this.desk.received(outcome.answer);
    }
    this.#busy = false;
  }
}
