"use strict";

class ToolError extends Error {
  name = "ToolError";

  constructor(message, source) {
    super(message);
    this.source = source;
  }
}

class ServiceError extends Error {
  name = "ServiceError";

  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

class NotInTest extends Error {
  name = "NotInTest";
}

/** What retry code looks for: the error of `AbortSignal.timeout`, or the `code` of a socket's error. */
function injectedError(kind, message) {
  const timedOut = kind === "timeout";
  const code = timedOut ? "ETIMEDOUT" : "ECONNREFUSED";
  const error = timedOut ? new DOMException(message, "TimeoutError") : new ToolError(message);
  // `fetch` puts the code on the cause. A DOMException's own `code` has only a getter.
  const fields = { code, cause: Object.assign(new Error(message), { code }), source: "injected" };
  for (const [name, value] of Object.entries(fields)) {
    Object.defineProperty(error, name, { value, writable: true, configurable: true, enumerable: true });
  }
  return error;
}

module.exports = { NotInTest, ServiceError, ToolError, injectedError };
