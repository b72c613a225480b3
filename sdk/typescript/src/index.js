"use strict";
// CommonJS, so that both `import` and `require` load it, with no build step.

const { chat, entry } = require("./conversation.js");
const { NotInTest, ServiceError, ToolError } = require("./errors.js");
const { inTest } = require("./service.js");
const { wrapTools } = require("./tools.js");

const networkUrl = process.env.REPLAYPROOF_NETWORK_URL;
if (networkUrl) require("./network.js").watchConnections(networkUrl);

module.exports = { NotInTest, ServiceError, ToolError, chat, entry, inTest, wrapTools };
