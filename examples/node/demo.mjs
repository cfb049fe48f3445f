// node examples/node/demo.mjs [the command that runs hookfold]
import { fileURLToPath } from "node:url";
import { Hookfold } from "./client.mjs";

const example = (name) => fileURLToPath(new URL(`../${name}`, import.meta.url));
const command = process.argv.length > 2 ? process.argv.slice(2) : ["hookfold"];
const plugins = ["--plugin", example("guard"), "--plugin", example("stream-redactor")];
const host = await Hookfold.start([...command, "serve", ...plugins]);

const run = (input) => ({ result: `pretended to run ${input.command}` });
for (const command of ["ls", "rm -rf /"]) {
  console.log(JSON.stringify((await host.callTool({ tool: "Bash", command }, { run, cwd: process.cwd() })).result));
}

async function* model() {
  yield { kind: "text", text: "the key is AKIAIOSFO" };
  yield { kind: "text", text: "DNN7EXAMPLE, I think" };
}
let text = "";
await host.stream("turn.step", { model: "m" }, { core: model, onChunk: (chunk) => (text += chunk.text) });
console.log(text);
await host.close();
