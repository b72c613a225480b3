// A Bolt app that takes its time. Run as: late_app.cjs MANNER SECONDS
const slackApiUrl = process.env.SLACK_API_URL ?? "";
if (!slackApiUrl.startsWith("http://127.0.0.1:")) throw new Error("SLACK_API_URL is not the twin.");
const { App } = require("@slack/bolt");
const { wrapTools } = require("../../../../sdk/typescript");

const [manner, seconds] = process.argv.slice(2);
const sleep = (wait) => new Promise((resolve) => setTimeout(resolve, wait * 1000));
const tools = wrapTools({ send_refund() {} });
const refund = () => tools.send_refund({ order_id: "A1" });
const app = new App({
  token: process.env.SLACK_BOT_TOKEN,
  appToken: process.env.SLACK_APP_TOKEN,
  socketMode: true,
  clientOptions: { slackApiUrl },
});
(async function heartbeat() {
  for (;;) await sleep(0.05);
})();

// A timeout that Node sets with none of the app's frames on the stack is a wait that the SDK does not see.
const socket = new (require("node:net").Socket)();
const unseen = (wait) =>
  new Promise((resolve) => setImmediate(socket.setTimeout.bind(socket), wait * 1000, resolve));
let toldTwice;
const second = new Promise((resolve) => (toldTwice = resolve));

async function answer({ event, say }) {
  if (manner === "throw") null.x;
  if (manner === "slow") await sleep(seconds);
  if (manner === "waits") await (event.type === "message" ? toldTwice() : second);
  await refund();
  await say("Refunded.");
  if (manner !== "late" && manner !== "unseen") return;
  await (manner === "late" ? sleep : unseen)(seconds);
  await refund();
  await say("Again.");
}

app.event("app_mention", answer);
app.event("message", answer);
app.start();
