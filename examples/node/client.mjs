// A client for `hookfold serve`, with no dependencies. docs/serve.md specifies the protocol.
import { spawn } from "node:child_process";
import { once } from "node:events";

export class Hookfold {
  #child;
  #lastId = 0;
  #requests = new Map(); // ours, by id: { resolve, reject, core, ask, onChunk }
  #streams = new Map(); // the iterators of stream cores, by number
  #serving = new Map(); // the server's requests, by id: an AbortController
  onCensus = () => {};

  /** `argv` is the whole command, as in ["hookfold", "serve", "--plugin", "guard"]. */
  static async start(argv) {
    const host = new Hookfold();
    host.#child = spawn(argv[0], argv.slice(1), { stdio: ["pipe", "pipe", "inherit"] });
    const ready = new Promise((resolve, reject) => host.#requests.set("ready", { resolve, reject }));
    const fail = (error) => host.#requests.forEach(({ reject }) => reject(error));
    host.#child.on("error", fail).on("close", (code) => fail(new Error(`hookfold serve exited with ${code}`)));
    host.#child.stdin.on("error", fail);
    let pending = ""; // not readline, which also splits at U+2028
    host.#child.stdout.setEncoding("utf8").on("data", (text) => {
      const lines = (pending + text).split("\n");
      pending = lines.pop();
      lines.forEach((line) => host.#receive(JSON.parse(line)));
    });
    host.plugins = (await ready).plugins;
    return host;
  }

  /** `core(input, { signal })` gives the event's result. All three methods take `session` and `cwd` too. */
  dispatch(event, input, { core, signal, ...params } = {}) {
    return this.#request("dispatch", { event, input, ...params }, { core }, signal);
  }

  callTool(input, { run, ask, signal, ...params } = {}) {
    return this.#request("call_tool", { input, ask: Boolean(ask), ...params }, { core: run, ask }, signal);
  }

  /** `core(input)` is an async generator of chunks. The stream waits for each `onChunk(chunk)`. */
  stream(event, input, { core, onChunk, signal, ...params } = {}) {
    return this.#request("stream", { event, input, ...params }, { core, onChunk }, signal);
  }

  async close() {
    this.#child.stdin.end();
    if (this.#child.exitCode === null) await once(this.#child, "exit");
  }

  #send(message) {
    this.#child.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
  }

  #request(method, params, callbacks, signal) {
    const id = ++this.#lastId;
    signal?.addEventListener("abort", () => this.#send({ method: "cancel", params: { id } }), { once: true });
    return new Promise((resolve, reject) => {
      this.#requests.set(id, { resolve, reject, ...callbacks });
      this.#send({ id, method, params });
    });
  }

  async #receive({ id, method, params, result, error }) {
    if (method === undefined || method === "ready") {
      const request = this.#requests.get(id ?? method);
      this.#requests.delete(id ?? method);
      if (error) request?.reject(Object.assign(new Error(error.message), error));
      else request?.resolve(result ?? params);
    } else if (method === "census") {
      this.onCensus(params);
    } else if (method === "cancel") {
      this.#serving.get(params.id)?.abort();
    } else if (method === "close") {
      this.#streams.get(params.stream)?.return?.();
      this.#streams.delete(params.stream);
    } else if (id !== undefined) {
      const controller = new AbortController();
      this.#serving.set(id, controller);
      try {
        this.#send({ id, result: (await this.#serve(method, params, controller.signal)) ?? null });
      } catch (thrown) {
        this.#send({ id, error: { code: 1, message: String(thrown?.message ?? thrown) } });
      }
      this.#serving.delete(id);
    }
  }

  async #serve(method, params, signal) {
    const request = this.#requests.get(params.request);
    if (method === "core") return request.core(params.input, { signal });
    if (method === "ask") return request.ask(params.input, params.reason);
    if (method === "chunk") return void (await request.onChunk(params.chunk));
    if (method !== "pull") throw new Error(`unknown method ${method}`);
    if (params.input) this.#streams.set(params.stream, request.core(params.input));
    const { value, done } = await this.#streams.get(params.stream).next();
    return { chunks: done ? [] : [value], done };
  }
}
