"use strict";
// Tells the trial when the agent connects anywhere else, since the trial cannot see such a call fail.

const net = require("node:net");
const { Service, announceConnection } = require("./service.js");

function watchConnections(url) {
  const service = new Service(url);
  const trial = new URL(url);
  // `fetch`, `http` and `tls` all connect through this method.
  const connect = net.Socket.prototype.connect;
  net.Socket.prototype.connect = function (...given) {
    const [first, second] = given.flat();
    const options = typeof first === "object" ? first : { port: first, host: second };
    const host = typeof options?.host === "string" ? options.host : "localhost";
    const port = Number(options?.port);
    const isTrial = host === trial.hostname && port === Number(trial.port);
    if (port && !isTrial) announceConnection(service, host, String(port));
    return connect.apply(this, given);
  };
}

module.exports = { watchConnections };
