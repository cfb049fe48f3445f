// A client for `hookfold serve`, with no dependencies. docs/reference/serve.md specifies the protocol.
import { spawn } from "node:child_process";

const cancelled = () => Object.assign(new Error("the request was cancelled"), { code: -32800 });

export class Hookfold {
  #child;
  #serves;
  #closed; // a promise
  #ended; // why no more requests can be made
  #lastId = 0;
  #requests = new Map(); // ours, by id: { resolve, reject, signal, event, core, check, ask, onChunk }
  #streams = new Map(); // the iterators of stream cores, by number
  #serving = new Map(); // the server's requests, by id: an AbortController
  onCensus = () => {};

  /**
   * `argv` is the whole command, as in ["hookfold", "serve", "--plugin", "guard"].
   * `serves` answers plugins' own calls: a function for each event that `--serves` names.
   */
  static async start(argv, { serves = {} } = {}) {
    const host = new Hookfold();
    const child = (host.#child = spawn(argv[0], argv.slice(1), { stdio: ["pipe", "pipe", "inherit"] }));
    const ready = new Promise((resolve, reject) => host.#requests.set("ready", { resolve, reject }));
    host.#serves = serves;
    host.#closed = new Promise((resolve) => {
      child.on("error", resolve);
      child.on("close", (code, signal) => resolve(new Error(`hookfold serve exited with ${code ?? signal}`)));
    }).then((error) => host.#fail(error));
    // A process that outlives the server may hold its stdout open.
    child.on("exit", () => setTimeout(() => child.stdout.destroy(), 500).unref());
    child.stdin.on("error", (error) => host.#fail(error));
    let pending = ""; // not readline, which also splits at U+2028
    host.#child.stdout.setEncoding("utf8").on("data", (text) => {
      const lines = (pending + text).split("\n");
      pending = lines.pop();
      lines.forEach((line) => host.#receive(JSON.parse(line)));
    });
    host.plugins = (await ready).plugins;
    return host;
  }

  /**
   * Raises an event; to run a tool, use `callTool`. `core(input, { signal })` gives the event's result.
   * All three methods take `session`, `cwd` and `origin` too.
   */
  dispatch(event, input, { core, signal, ...params } = {}) {
    return this.#request("dispatch", { event, input, ...params }, { event, core }, signal);
  }

  /** `run` is called only to run the tool. `check` is the core of tool.check, and `ask` gives true or false. */
  callTool(input, { run, check, ask, signal, ...params } = {}) {
    const offers = { check: Boolean(check), ask: Boolean(ask) };
    const callbacks = { event: "tool.call", core: run, check, ask };
    return this.#request("call_tool", { input, ...offers, ...params }, callbacks, signal);
  }

  /** `core(input)` is an async generator of chunks. The stream waits for each `onChunk(chunk)`. */
  stream(event, input, { core, onChunk, signal, ...params } = {}) {
    return this.#request("stream", { event, input, ...params }, { core, onChunk }, signal);
  }

  async close() {
    this.#ended ??= new Error("the client is closed");
    this.#child.stdin.end();
    await this.#closed;
  }

  #fail(error) {
    this.#ended ??= error;
    this.#requests.forEach(({ reject }) => reject(error));
    this.#requests.clear();
    this.#serving.forEach((controller) => controller.abort());
    this.#streams.forEach((_, stream) => this.#closeStream(stream));
  }

  async #closeStream(stream) {
    const chunks = this.#streams.get(stream);
    this.#streams.delete(stream);
    try {
      await chunks?.return?.();
    } catch {} // nobody is left to tell
  }

  #send(message) {
    const line = JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n";
    if (this.#child.stdin.writable) this.#child.stdin.write(line);
  }

  async #request(method, params, callbacks, signal) {
    if (this.#ended) throw this.#ended;
    if (signal?.aborted) throw cancelled();
    const id = ++this.#lastId;
    const cancel = () => this.#send({ method: "cancel", params: { id } });
    this.#send({ id, method, params });
    signal?.addEventListener("abort", cancel);
    try {
      return await new Promise((resolve, reject) => this.#requests.set(id, { resolve, reject, signal, ...callbacks }));
    } finally {
      signal?.removeEventListener("abort", cancel);
    }
  }

  async #receive({ id, method, params, result, error }) {
    if (method === undefined || method === "ready") {
      const request = this.#requests.get(id ?? method);
      this.#requests.delete(id ?? method);
      const Kind = error?.data?.type === "TypeError" ? TypeError : Error;
      if (error) request?.reject(Object.assign(new Kind(error.message), error));
      else request?.resolve(result ?? params);
    } else if (method === "census") {
      this.onCensus(params);
    } else if (method === "cancel") {
      this.#serving.get(params.id)?.abort();
    } else if (method === "close") {
      this.#closeStream(params.stream);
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
    // The server may have sent this before it read the cancellation, and cannot be answered after close().
    if (this.#ended || request?.signal?.aborted) throw this.#ended ?? cancelled();
    if (method === "core") return this.#coreOf(request, params)(params.input, { signal });
    if (method === "ask") return request?.ask ? request.ask(params.input, params.reason) : false;
    if (method === "chunk") return void (await request.onChunk(params.chunk));
    if (method !== "pull") throw new Error(`unknown method ${method}`);
    if (params.input) this.#streams.set(params.stream, request.core(params.input));
    const { value, done } = await this.#streams.get(params.stream).next();
    return { chunks: done ? [] : [value], done };
  }

  #coreOf(request, { event, api }) {
    if (!api && event === request?.event && request.core) return request.core;
    const core = event === "tool.check" && typeof request?.check === "function" ? request.check : this.#serves[event];
    if (!core) throw new Error(`this client has no function for ${event}`);
    return core;
  }
}
