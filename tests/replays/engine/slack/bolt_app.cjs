// An ordinary Bolt for JavaScript app, with its history in memory.
// Run as: bolt_app.cjs events|socket post|stream KIND...

const [transport, manner, ...kinds] = process.argv.slice(2);
// Bolt finds the twin by itself. If it ever does not, it ends here and calls nobody.
const slackApiUrl = process.env.SLACK_API_URL ?? "";
if (!slackApiUrl.startsWith("http://127.0.0.1:")) throw new Error("SLACK_API_URL is not the twin.");
const realFetch = globalThis.fetch;
const fetch = (url, init) =>
  String(url).startsWith(slackApiUrl) ? realFetch(url, init) : process.exit(9);

const { App } = require("@slack/bolt");

const app = new App({
  token: process.env.SLACK_BOT_TOKEN,
  signingSecret: process.env.SLACK_SIGNING_SECRET,
  appToken: process.env.SLACK_APP_TOKEN,
  socketMode: transport === "socket",
  clientOptions: { fetch },
});
const history = [];

async function answer({ event, say, sayStream }) {
  history.push(event.text.replace(/<@\w+>/, "").trim());
  const text = `${event.type}: ${history.join(" / ")}`;
  if (manner === "post") return void (await say({ text, thread_ts: event.thread_ts ?? event.ts }));
  const stream = sayStream({ buffer_size: 8 });
  for (const letter of text) await stream.append({ markdown_text: letter });
  await stream.stop();
}

for (const kind of kinds) app.event(kind, answer);
app.start(transport === "socket" ? undefined : { host: "127.0.0.1", port: Number(process.env.PORT) });
