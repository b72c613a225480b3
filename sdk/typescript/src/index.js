"use strict";
// CommonJS, so that both `import` and `require` load it, with no build step.

const { approved, chat, conversationId, entry, resumeValue } = require("./conversation.js");
const { NotInTest, ServiceError, ToolError } = require("./errors.js");
const { inTest } = require("./service.js");
const { wrapTools } = require("./tools.js");
const { startReports } = require("./workReports.js");

startReports();

module.exports = {
  NotInTest,
  ServiceError,
  ToolError,
  approved,
  chat,
  conversationId,
  entry,
  inTest,
  resumeValue,
  wrapTools,
};
