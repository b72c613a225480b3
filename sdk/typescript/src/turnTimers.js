"use strict";
// The timers that an agent's turns have set. In production they would fire, and could make calls.

const POLL_MS = 20;
// The frame that called setTimeout or setInterval.
const CALLER = /at (?:\w+\.)?set(?:Timeout|Interval) \(node:timers[^\n]*\n\s*at (?:[^\n(]*\()?([^\n)]+)/;

class TurnTimers {
  #earlier = referenced();
  // Where the agent's own code set each of its timers. Node does not list one after `unref()`.
  #own = new Map();
  // A heartbeat that sets its next timer belongs to no turn.
  #inTurn = new (require("node:async_hooks").AsyncLocalStorage)();
  #hook = require("node:async_hooks")
    .createHook({
      init: (id, type) => {
        const place = type === "Timeout" && this.#inTurn.getStore() && CALLER.exec(new Error().stack)?.[1];
        if (place && !/^node:|node_modules/.test(place) && !place.startsWith(__dirname))
          this.#own.set(id, place.split("/").at(-1));
      },
      destroy: (id) => this.#own.delete(id),
    })
    .enable();

  during(turn) {
    return this.#inTurn.run(true, turn);
  }

  /** Waits for the timers, and describes one that is left after that time. */
  async outlasting(seconds) {
    const deadline = Date.now() + 1000 * seconds;
    // Node tells of a cleared timer only in the next round of its loop.
    await new Promise(setImmediate);
    while (this.#pending() && Date.now() < deadline)
      await new Promise((resolve) => setTimeout(() => setImmediate(resolve), POLL_MS));
    this.#hook.disable();
    return this.#pending();
  }

  #pending() {
    const [place] = this.#own.values();
    return place ? `a timer from ${place}` : referenced() > this.#earlier && "a library's timer";
  }
}

function referenced() {
  return (process.getActiveResourcesInfo?.() ?? []).filter((kind) => kind === "Timeout").length;
}

module.exports = { TurnTimers };
