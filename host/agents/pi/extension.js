// hookfold's extension for pi. `hookfold install pi` writes this file, and overwrites any change to it.
// It only carries events to hookfold's service. There, service/transport.py and pi/messages.py describe them.
//
// If a handler throws, pi lets the prompt, the result or the text through as it was. So each catches all, and refuses.

import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { request as httpRequest } from "node:http";
import { homedir } from "node:os";

const START = [];
const IF_REMOVED = "";
const REMEDY = "Run `hookfold doctor` in a terminal to find the cause.";
const FORMAT = 1;
// For a whole exchange, with the start of the service. pi itself would wait for ever.
const DEADLINE_SECONDS = 540;
// The service answers every request sooner, if only to say that it is still at work.
const SILENCE_SECONDS = 30;
// pi/session_file.py knows a call that did not run by these.
const BLOCKED = "Blocked by hookfold: ";
const DECLINED = "The user declined this call.";

let socketPath;

// ---- Talking to the service

// The client also checks that the socket's folder is the user's own.
function start() {
  const [python, , , client] = START;
  if (!existsSync(python) || !existsSync(client)) throw new Error(IF_REMOVED);
  return new Promise((resolve, reject) => {
    execFile(python, START.slice(1), { timeout: SILENCE_SECONDS * 1000 }, (error, stdout, stderr) => {
      if (error) reject(new Error(`its service cannot start: ${stderr.trim().split("\n").pop() || error.message}`));
      else resolve(stdout);
    });
  });
}

function post(path, body) {
  return new Promise((resolve, reject) => {
    const headers = { "content-length": Buffer.byteLength(body) };
    const signal = AbortSignal.timeout(SILENCE_SECONDS * 1000);
    const request = httpRequest({ socketPath, path, method: "POST", headers, signal, agent: false }, (response) => {
      const pieces = [];
      response.on("data", (piece) => pieces.push(piece));
      response.on("error", reject);
      response.on("end", () => resolve({ status: response.statusCode, data: Buffer.concat(pieces) }));
    });
    request.on("error", reject);
    request.end(body);
  });
}

// A Unix socket is reset only if its peer left bytes unread. Node gives a plain end the same code, but no `syscall`.
function isUntaken(error) {
  return Boolean(error.syscall) && ["ENOENT", "ECONNREFUSED", "ECONNRESET", "EPIPE"].includes(error.code);
}

// A request is made again only if no service took it.
async function request(path, body) {
  for (let tries = 0; ; tries++) {
    if (tries || !socketPath) socketPath = await start();
    try {
      const response = await post(path, body);
      if (response.status < 300) return response;
      if (response.status !== 503 || tries > 2) throw new Error(response.data.toString() || "its service keeps ending");
    } catch (error) {
      if (tries <= 2 && isUntaken(error)) continue;
      throw ["ECONNRESET", "EPIPE"].includes(error.code) ? new Error("the service ended before it had answered") : error;
    }
  }
}

async function send(ctx, message) {
  const deadline = Date.now() + DEADLINE_SECONDS * 1000;
  const session = { session_id: ctx.sessionManager.getSessionId(), transcript_path: ctx.sessionManager.getSessionFile() };
  const envelope = { format: FORMAT, ...session, cwd: ctx.cwd, home: homedir(), can_ask: ctx.hasUI };
  const place = `/pi/${randomUUID()}`;
  let response = await request(`${place}/send/0`, JSON.stringify({ ...envelope, ...message }));
  let data = response.data;
  while (response.status !== 200) {
    if (Date.now() > deadline) throw new Error(`the hooks took more than ${DEADLINE_SECONDS} s`);
    response = await request(`${place}/wait/${data.length}`, "");
    data = Buffer.concat([data, response.data]);
  }
  const reply = JSON.parse(data.toString());
  if (reply.notices) show(ctx, reply.notices.join("\n"));
  return reply;
}

// Sends what is never refused. If that fails, the reply is empty.
function tell(ctx, message) {
  return send(ctx, message).catch((error) => {
    if (message.kind === "start") show(ctx, failure(error));
    return {};
  });
}

// A notice of the kind "info" is overwritten by the next.
function show(ctx, text) {
  try {
    if (ctx.hasUI) ctx.ui.notify(text, /^hookfold: in force[^\n]*$/.test(text) ? "info" : "warning");
    else process.stderr.write(`${text}\n`);
  } catch {
    // The session has been replaced, and its screen with it.
  }
}

function failure(error) {
  const cause = error?.message ?? String(error);
  return `hookfold cannot judge this, so it is refused: ${cause}.${cause === IF_REMOVED ? "" : ` ${REMEDY}`}`;
}

// ---- Text on its way to the model

// The fields of pi's messages and tools that hold what the model reads, and not ids, images or settings.
const PROSE = /^(content|text|output|command|summary|previousSummary|sections|description|title|default)$/;

// Returns a copy with `change` applied to each text, but for the model's own words and results that were judged.
function mapTexts(value, change, judgedCalls, isProse = false) {
  if (typeof value === "string") return isProse && value.trim() ? change(value) : value;
  if (Array.isArray(value)) return value.map((item) => mapTexts(item, change, judgedCalls, isProse));
  if (value?.constructor !== Object || value.role === "assistant" || judgedCalls.has(value.toolCallId)) return value;
  const entries = Object.entries(value).map(([key, item]) => {
    if (key === "details") return [key, item];
    if (key === "sections" && item) return [key, mapValues(item, (text) => mapTexts(text, change, judgedCalls, true))];
    return [key, mapTexts(item, change, judgedCalls, PROSE.test(key))];
  });
  return Object.fromEntries(entries);
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));
}

async function judgeTexts(ctx, texts) {
  try {
    const reply = await send(ctx, { kind: "text", texts });
    return texts.map((_, at) => (reply.texts[at].trim() ? reply.texts[at] : "(no content)"));
  } catch (error) {
    return texts.map(() => `[hookfold: this text is withheld. ${failure(error)}]`);
  }
}

async function screen(ctx, value, judgedCalls) {
  const found = new Set();
  mapTexts(value, (text) => found.add(text), judgedCalls);
  const texts = [...found];
  const answers = await judgeTexts(ctx, texts);
  const shown = new Map(texts.map((text, at) => [text, answers[at]]));
  return mapTexts(value, (text) => shown.get(text), judgedCalls);
}

// Replaces one text wherever it stands in a provider's request, whose form is the provider's own.
function replaceIn(value, text, shown) {
  if (typeof value === "string") return value.replaceAll(text, () => shown);
  if (Array.isArray(value)) return value.map((item) => replaceIn(item, text, shown));
  return value?.constructor === Object ? mapValues(value, (item) => replaceIn(item, text, shown)) : value;
}

function textOf(content) {
  return (content ?? []).map((part) => (part.type === "text" ? part.text : `(${part.type})`)).join("\n");
}

function note(context) {
  return { customType: "hookfold", content: context.join("\n"), display: false };
}

// ---- Calls

// pi's own tools and MCP's. Another extension's tool may change its own arguments as it runs.
const SEALED_TOOLS = /^(bash|powershell|read|write|edit|grep|find|ls|mcp__.*)$/;

// A later extension could rewrite a call that has been judged. If it tries, this throws, and pi blocks the call.
function seal(input) {
  for (const [name, value] of Object.entries(input)) {
    if (value && typeof value === "object") seal(value);
    const set = (changed) => {
      if (changed !== value) throw new Error("hookfold has judged this call. List the extension that rewrites it under `extensions` in settings.json, so that it loads first.");
    };
    Object.defineProperty(input, name, { get: () => value, set, configurable: false });
  }
  Object.preventExtensions(input);
}

// ---- Events

export default function (pi) {
  // By id, the calls that the service has let run, and whose results it waits for.
  const running = new Map();
  // The ids of the calls whose results hooks have judged.
  const judgedCalls = new Set();
  let answer = "";

  pi.on("session_start", async (event, ctx) => {
    const reply = await tell(ctx, { kind: "start", source: event.reason });
    if (reply.context) pi.sendMessage(note(reply.context), { deliverAs: "nextTurn" });
  });

  pi.on("session_shutdown", async (event, ctx) => {
    if (event.reason !== "reload") await tell(ctx, { kind: "end", text: event.reason });
  });

  pi.on("input", async (event, ctx) => {
    try {
      const reply = await send(ctx, { kind: "prompt", text: event.text, is_typed: event.source !== "extension" });
      if (!("refuse" in reply)) {
        if (reply.context.length) pi.sendMessage(note(reply.context), { deliverAs: event.streamingBehavior ?? "nextTurn" });
        return reply.text === event.text ? { action: "continue" } : { action: "transform", text: reply.text };
      }
      show(ctx, `hookfold: the prompt was dropped: ${reply.refuse.replace(/^hookfold: /, "")}`);
    } catch (error) {
      show(ctx, failure(error));
    }
    return { action: "handled" };
  });

  pi.on("tool_call", async (event, ctx) => {
    const call = { call: event.toolCallId, tool: event.toolName, input: event.input };
    try {
      const reply = await send(ctx, { kind: "before", ...call });
      if (!("run" in reply)) return { block: true, reason: BLOCKED + reply.refuse };
      running.set(event.toolCallId, call);
      if (reply.run) {
        for (const name of Object.keys(event.input)) delete event.input[name]; // pi ignores a new object.
        Object.assign(event.input, reply.run);
      }
      if (SEALED_TOOLS.test(event.toolName)) seal(event.input);
      const question = `${reply.ask}\n\n${event.toolName}: ${JSON.stringify(event.input.command ?? event.input)}`;
      if (reply.ask && !(await ctx.ui.confirm("hookfold: run this call?", question, { signal: ctx.signal }))) {
        return { block: true, reason: DECLINED };
      }
    } catch (error) {
      return { block: true, reason: BLOCKED + failure(error) };
    }
  });

  // A script gets a result's `structuredContent`, which pi drops with the old text. It stores and shows the `details`.
  pi.on("tool_result", async (event, ctx) => {
    const replaced = (texts, isError) => ({ content: texts.map((text) => ({ type: "text", text })), details: {}, isError });
    running.delete(event.toolCallId);
    try {
      const call = { call: event.toolCallId, tool: event.toolName, input: event.input };
      const reply = await send(ctx, { kind: "after", ...call, text: textOf(event.content), is_error: event.isError });
      judgedCalls.add(event.toolCallId);
      if ("refuse" in reply) return replaced([reply.refuse], true);
      if ("result" in reply) return replaced([reply.result, ...reply.context], reply.is_error);
      if (!reply.context.length) return undefined;
      const content = [...event.content, ...replaced(reply.context).content];
      return { content, structuredContent: event.structuredContent };
    } catch (error) {
      return replaced([`The tool ran, but its result is withheld. ${failure(error)}`], true);
    }
  });

  // A call that is still waited for here never ran: the person, or another extension, has stopped it.
  pi.on("tool_execution_end", async (event, ctx) => {
    const call = running.get(event.toolCallId);
    if (!running.delete(event.toolCallId)) return;
    await tell(ctx, { kind: "after", ...call, text: textOf(event.result?.content), is_error: true, has_run: false });
  });

  pi.on("context_with_system", async (event, ctx) => ({ messages: await screen(ctx, event.messages, judgedCalls) }));

  // A system prompt that another extension has replaced is put into the request after the event above.
  pi.on("before_provider_request", async (event, ctx) => {
    const prompt = ctx.getSystemPrompt();
    if (!prompt.trim() || !JSON.stringify(event.payload).includes(JSON.stringify(prompt).slice(1, -1))) return undefined;
    const [shown] = await judgeTexts(ctx, [prompt]);
    return shown === prompt ? undefined : replaceIn(event.payload, prompt, shown);
  });

  // The requests for summaries pass neither of those.
  pi.on("session_before_compact", async ({ preparation }, ctx) => {
    const { messagesToSummarize, turnPrefixMessages, previousSummary } = preparation;
    Object.assign(preparation, await screen(ctx, { messagesToSummarize, turnPrefixMessages, previousSummary }, judgedCalls));
  });

  pi.on("session_before_tree", async ({ preparation: { entriesToSummarize: entries } }, ctx) => {
    entries.splice(0, entries.length, ...(await screen(ctx, entries, judgedCalls)));
  });

  pi.on("agent_end", (event) => {
    const said = event.messages.findLast((message) => message.role === "assistant")?.content ?? [];
    answer = textOf(said.filter((part) => part.type === "text"));
  });

  pi.on("agent_before_settle", async (event, ctx) => {
    const reply = await tell(ctx, { kind: "turn_end", text: answer });
    if (!reply.refuse) return undefined;
    return { entries: [...event.entries, { type: "custom_message", ...note([reply.refuse]), display: true }], continue: true };
  });
}
