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

module.exports = { NotInTest, ServiceError, ToolError };
