"use strict";
// Requests to the trial's tool service. Nothing is sent twice: a repeated write would be counted twice.

const { ServiceError } = require("./errors.js");

const URL_VARIABLE = "REPLAYPROOF_TOOLS_URL";
const TIMEOUT_VARIABLE = "REPLAYPROOF_TOOLS_TIMEOUT_SECONDS";
// A simulated answer waits for a model.
const CALL_SECONDS = 600;

let agent;

function inTest() {
  return Boolean(process.env[URL_VARIABLE]);
}

/** Keeps the address, so that clearing the environment later does not lose the service. */
class Service {
  constructor() {
    this.url = process.env[URL_VARIABLE].replace(/\/+$/, "");
    this.seconds = Number(process.env[TIMEOUT_VARIABLE] || CALL_SECONDS);
    if (!(this.seconds > 0 && this.seconds <= 86400)) {
      throw new ServiceError(`Set ${TIMEOUT_VARIABLE} to a number above 0, up to 86400.`, "bad_timeout");
    }
  }

  /** With `seconds` of 0 it waits for as long as it takes. With `unref`, the process may exit meanwhile. */
  async post(route, document, seconds = this.seconds, { unref = false } = {}) {
    const { status, text } = await exchange(`${this.url}/${route}`, JSON.stringify(document), seconds, unref);
    const answer = parsed(text);
    if (!isRecord(answer)) throw badAnswer(`(HTTP ${status}) is not a JSON object`);
    if (status === 200) return answer;
    if (answer.error?.message) throw new ServiceError(answer.error.message, answer.error.code ?? "refused");
    throw badAnswer(`is HTTP ${status}`);
  }
}

function exchange(url, body, seconds, unref) {
  // Loaded late, since production never needs it. An agent of our own ignores any proxy.
  const http = require("node:http");
  agent ??= new http.Agent({ keepAlive: true });
  let timer;
  return new Promise((resolve, reject) => {
    const unreachable = (error) => {
      const advice = `Outside \`replayproof run\`, unset ${URL_VARIABLE}.`;
      reject(
        new ServiceError(`The tool service cannot be reached (${error.message}). ${advice}`, "unreachable"),
      );
    };
    const headers = {
      "Content-Type": "application/json",
      "Content-Length": Buffer.byteLength(body),
      "User-Agent": "replayproof-sdk",
    };
    try {
      const request = http.request(url, { method: "POST", agent, headers }, (response) => {
        const chunks = [];
        response.on("error", unreachable).on("data", (chunk) => chunks.push(chunk));
        response.on("end", () =>
          resolve({ status: response.statusCode, text: Buffer.concat(chunks).toString() }),
        );
      });
      if (unref) request.on("socket", (socket) => socket.unref());
      request.on("error", unreachable).end(body);
      if (!seconds) return;
      timer = setTimeout(() => {
        const advice = `To wait longer, set ${TIMEOUT_VARIABLE}.`;
        reject(new ServiceError(`The tool service did not answer in time. ${advice}`, "timed_out"));
        request.destroy();
      }, seconds * 1000);
    } catch {
      const advice = "`replayproof run` sets it; unset it everywhere else.";
      reject(new ServiceError(`${URL_VARIABLE} is not a tool service's address. ${advice}`, "bad_address"));
    }
  }).finally(() => clearTimeout(timer));
}

function badAnswer(problem) {
  const advice = `Check that ${URL_VARIABLE} is this trial's.`;
  return new ServiceError(`The tool service's answer ${problem}. ${advice}`, "bad_answer");
}

/** Text that is not JSON comes back as it is. */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function isRecord(value) {
  return (
    typeof value === "object" &&
    value !== null &&
    [Object.prototype, null].includes(Object.getPrototypeOf(value))
  );
}

// Never rejects: a tool that the service was not told of stops the trial, which is the safe side.
let announced = Promise.resolve();

/** `onWrites` gets those of the tools that write. */
function announce(service, tools, onWrites) {
  announced = announced
    .then(() => service.post("wrapped", { tools }, Math.min(service.seconds, 5)))
    .then(({ writes }) => onWrites(writes ?? []))
    .catch(() => {});
}

module.exports = { Service, announce, announcements: () => announced, badAnswer, inTest, isRecord, parsed };
