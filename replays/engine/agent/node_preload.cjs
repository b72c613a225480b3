// Node loads this before the agent's code, so that the agent's SDK, if it has one, sees every timer.
const { dirname, join } = require("node:path");

try {
  const sdk = require.resolve("replayproof-sdk", { paths: [dirname(process.argv[1] ?? "."), process.cwd()] });
  globalThis.replayproofIsPreloading = true;
  require(join(dirname(sdk), "pendingWork.js"));
} catch {
  // A program without the SDK has nothing to load.
} finally {
  delete globalThis.replayproofIsPreloading;
}
