// Run by test_serve.py, which gives the server's command line.
import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { readFileSync } from "node:fs";
import { Hookfold } from "../../../examples/node/client.mjs";

const serves = { "tool.call": ({ tool }) => ({ result: `served ${tool}` }) };
const host = await Hookfold.start(["sh", "-c", 'echo $$ > pid; exec "$@"', "sh", ...process.argv.slice(2)], { serves });
const ran = [];
const run = (input) => (ran.push(input.command), { result: "ran" });
const call = async (command, options) => (await host.callTool({ tool: "Bash", command }, { run, ...options })).result;
const check = () => ({ decision: "ask" });

assert.deepEqual(await call("own"), { deny: "served Own" });
assert.match((await call("origin", { origin: "my-editor" })).result, /my-editor/);
await call("no function to check", { check: true });
assert.match((await call("declined", { check, ask: () => false })).deny, /did not approve/);
await assert.rejects(call("text", { check, ask: () => "n" }), { name: "TypeError", code: -32602 });
await assert.rejects(call("aborted", { signal: AbortSignal.abort() }), { code: -32800 });
const stop = new AbortController();
const stopped = call("aborted at once", { signal: stop.signal });
stop.abort();
await assert.rejects(stopped, { code: -32800 });
await assert.rejects(call("too long", { cwd: "x".repeat(8 << 20) }), { code: -32600 });
const { signal } = new AbortController();
await call("approved", { check, ask: () => true, signal });
assert.deepEqual([ran, getEventListeners(signal, "abort")], [["approved"], []]);

for (const [event, input, result] of [
  ["turn.start", { turn_id: 1, text: "hi" }, {}],
  ["turn.complete", { turn_id: 1, answer: "a", reason: "answer" }, { text: "note" }],
  ["session.compact", { trigger: "auto", messages: [1, 2] }, { messages: [2] }],
  ["prompt.command", { command: "review" }, { text: "t" }],
  ["prompt.context", { blocks: [] }, { blocks: [{ name: "n", text: "t" }] }],
]) {
  const core = (seen) => (assert.deepEqual(seen, { ...input, marked: true }), result);
  assert.deepEqual((await host.dispatch(event, input, { core })).result, result);
}

let running;
const kill = (input, { signal }) => {
  running = signal;
  process.kill(Number(readFileSync("pid", "utf8")), "SIGKILL");
  return new Promise(() => {});
};
await assert.rejects(call("in flight", { run: kill }), /SIGKILL/);
assert.ok(running.aborted);
await assert.rejects(call("afterwards"), /SIGKILL/);
await host.close();
await assert.rejects(Hookfold.start(["/absent/hookfold"]), { code: "ENOENT" });
console.log("done");
