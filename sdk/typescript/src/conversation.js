"use strict";
// The agent's entry points in a replay.

const { NotInTest } = require("./errors.js");
const { Service, announcements, badAnswer, inTest } = require("./service.js");
const { pausingTools } = require("./tools.js");
const { plainOrText } = require("./values.js");
const { reporter } = require("./workReports.js");

function chat(reply, { toolCalls = false } = {}) {
  return takeTurns({ via: "chat", ...(toolCalls && { tool_calls: true }) }, reply, async (messages) => {
    const text = (await reply(messages)) ?? null;
    if (text === null || typeof text === "string") return text;
    throw new TypeError(
      `chat()'s function returned a value of type ${typeof text}. Return the text to post, or null.`,
    );
  });
}

function entry(fn) {
  return takeTurns({ via: "entry" }, fn, async (messages) => {
    const answer = plainOrText(await fn(messages.at(-1).content));
    return answer === null || typeof answer === "string" ? answer : JSON.stringify(answer);
  });
}

function conversationId() {
  requireAReplay("conversationId");
  return process.env.REPLAYPROOF_CONVERSATION_ID;
}

async function approved(tool, args) {
  requireAReplay("approved");
  return (await decision({ tool, arguments: plainOrText(args) }, "approved")) === true;
}

async function resumeValue(request) {
  requireAReplay("resumeValue");
  return decision({ request: plainOrText(request) ?? null }, "resume");
}

async function decision(question, wanted) {
  const answer = await new Service().post("pause", question);
  if (!(wanted in answer)) throw badAnswer("holds no decision");
  return answer[wanted];
}

function requireAReplay(name) {
  if (inTest()) return;
  throw new NotInTest(
    `${name}() works only in a replay. Name this program as agent.command in replayproof.yaml and start it ` +
      `with \`replayproof run\`. In a file that also serves production, write \`if (inTest()) await ${name}(...)\`.`,
  );
}

async function takeTurns(asking, given, answerTo) {
  if (typeof given !== "function")
    throw new TypeError(`${asking.via}() takes the function itself, and got ${typeof given}.`);
  requireAReplay(asking.via);
  const service = new Service();
  // The trial must know which tools are wrapped before the agent offers them to a model.
  await announcements();
  if (pausingTools.length) asking.pausing_tools = pausingTools;
  // The trial then holds its last answer until this process has no work left, or the time is up.
  Object.assign(asking, reporter());
  for (let more = true; more;) {
    const { done, messages } = await service.post("next", asking, 0);
    if (done === true) break;
    if (!Array.isArray(messages) || messages.at(-1)?.content === undefined)
      throw badAnswer("holds no messages");
    const text = await answerTo(messages);
    // Also those that it wrapped during the turn, since the reply can end the trial.
    await announcements();
    ({ more } = await service.post("reply", { text }, 0));
  }
}

module.exports = { approved, chat, conversationId, entry, resumeValue };
