// hookfold's mod for Claude Code. `hookfold install claude` writes this file, and overwrites any change to it.
// It only carries events to hookfold's service, whose transport.py and claude.py describe the messages.

const START = [];
const REMEDY = "Run `hookfold doctor` in a terminal to find the cause.";
const PIECE = 2 * 1024 * 1024;

let socketPath, firstCwd;
// By tool_use_id, what the service last let run.
const running = new Map();

// The client also checks that the socket's folder is the user's own.
async function start($) {
  const started = await $.process.run(START);
  if (started.exitCode !== 0) throw new Error(`its service cannot start: ${started.stderr.trim().split("\n").pop()}`);
  socketPath = started.stdout;
}

async function request($, path, body) {
  for (let tries = 0; ; tries++) {
    if (tries || !socketPath) await start($);
    try {
      const response = await $.http.fetch(`http://localhost${path}`, { method: "POST", body, socketPath });
      if (response.ok) return response;
      if (response.status !== 503 || tries > 2) throw new Error(response.text || "its service keeps ending");
    } catch (error) {
      if (tries > 2 || !/ENOENT|ECONNREFUSED/.test(error.message)) throw error;
    }
  }
}

async function send($, message) {
  const [session_id, cwd] = await Promise.all([$.session.id(), $.session.cwd()]);
  firstCwd ??= cwd;
  // In ASCII, so that it can be cut anywhere.
  const body = JSON.stringify({ session_id, cwd, first_cwd: firstCwd, ...message }).replace(
    /[\u0080-\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  const place = `/claude/${crypto.randomUUID()}`;
  let sent = 0;
  for (; body.length - sent > PIECE; sent += PIECE) {
    await request($, `${place}/part/${sent}`, body.slice(sent, sent + PIECE));
  }
  let response = await request($, `${place}/send/${sent}`, body.slice(sent));
  let text = response.text;
  while (response.status !== 200) {
    response = await request($, `${place}/wait/${text.length}`, "");
    text += response.text;
  }
  const reply = JSON.parse(text);
  for (const notice of reply.notices ?? []) await $.ui.log(notice);
  return reply;
}

// For what is never refused.
async function tell($, message) {
  try {
    await send($, message);
  } catch (error) {
    if (message.kind === "start") await $.ui.log(failure(error));
  }
}

function failure(error) {
  return `hookfold cannot judge this, so it is refused: ${error?.message}. ${REMEDY}`;
}

function shapeOf(result) {
  const emptied = (key, value) => (value?.length > 1000 && value.slice ? value.slice(0, 0) : value);
  return JSON.parse(JSON.stringify(result ?? null, emptied));
}

function withContext(answer, context) {
  return context.length ? { ...answer, context: [...(answer.context ?? []), ...context] } : answer;
}

// Wraps one of Claude Code's events in one of hookfold's. `run` gives the first's answer, and `fieldsOf` makes that
// the second's result. Without the service or a hook, it goes on as it came.
async function relay($, event, fields, run, fieldsOf) {
  const about = { event, call: crypto.randomUUID() };
  let answer;
  let reply = await send($, { kind: "relay", ...about, fields }).catch(() => ({}));
  while (reply.run) {
    answer = await run(reply.run);
    reply = await send($, { kind: "relayed", ...about, fields: fieldsOf(answer) }).catch(() => ({}));
  }
  if (!reply.result) return { answer: answer ?? (await run(fields)) };
  const isChanged = !answer || JSON.stringify(reply.result) !== JSON.stringify(fieldsOf(answer));
  return { answer, changed: isChanged ? reply.result : undefined };
}

export function register(on) {
  on("turn.start", async ($, e, next) => {
    const fields = { turn_id: e.turnId, agent_id: e.agentId, text: e.text };
    return (await relay($, "turn.start", fields, () => next(e), () => ({}))).answer ?? next(e);
  });

  on("turn.complete", async ($, e, next) => {
    const { turnId: turn_id, agentId: agent_id, answer: said, reason, durationMs: duration_ms, usage } = e;
    const fields = { turn_id, agent_id, answer: said ?? "", reason, duration_ms, usage };
    const { answer, changed } = await relay($, "turn.complete", fields, () => next(e), () => ({}));
    if (changed?.text) await $.ui.log(changed.text);
    return answer ?? next(e);
  });

  on("command.run", async ($, e, next) => {
    const run = ({ args }) => next({ ...e, args: args ?? "" });
    const fieldsOf = ({ text, context }) => ({ text, context });
    const { answer, changed } = await relay($, "prompt.command", { command: e.command, args: e.args }, run, fieldsOf);
    return changed ? ("deny" in changed ? { text: changed.deny } : { ...answer, ...changed }) : answer;
  });

  on("prompt.context", async ($, e, next) => {
    const fieldsOf = ({ blocks }) => ({ blocks });
    const run = ({ blocks }) => next({ ...e, blocks });
    const { answer, changed } = await relay($, "prompt.context", fieldsOf(e), run, fieldsOf);
    return changed ? { blocks: changed.blocks ?? [] } : answer;
  });

  on("session.compact", async ($, e, next) => {
    const fields = { trigger: e.trigger, messages: e.messages, instructions: e.instructions };
    const run = ({ messages, instructions }) => next({ ...e, messages, instructions });
    const fieldsOf = ({ messages, skip }) => ({ messages, skip });
    const { answer, changed } = await relay($, "session.compact", fields, run, fieldsOf);
    return changed ? ("deny" in changed ? { skip: changed.deny } : changed) : answer;
  });

  on("session.start", async ($, e, next) => {
    firstCwd = e.cwd;
    await tell($, { kind: "start" });
    return next(e);
  });

  on("session.end", async ($, e, next) => {
    await tell($, { kind: "end", text: e.reason, ...(e.sessionId && { session_id: e.sessionId }) });
    return next(e);
  });

  on("prompt.submit", async ($, e, next) => {
    const reply = await send($, { kind: "prompt", text: e.text, context: e.context });
    if (reply.refuse) return { drop: reply.refuse };
    return next({ ...e, text: reply.text, ...((e.context || reply.context.length) && { context: reply.context }) });
  }).catch(async ($, e, next) => ({ drop: failure(next.error) }));

  // Claude Code shows the model files by itself too: those that are @-mentioned, and those that have changed on disk.
  on("prompt.attachment", async ($, e, next) => {
    const attached = await next(e);
    if (!attached.text || !/file|selected|resource/.test(e.type)) return attached;
    const reply = await send($, { kind: "mention", type: e.type, text: attached.text });
    return { ...attached, text: reply.refuse ?? reply.text };
  }).catch(async ($, e, next) => ({ text: failure(next.error) }));

  on("tool.call", async ($, e, next) => {
    const about = { e, call: crypto.randomUUID() };
    const answers = [];
    let reply = await send($, { kind: "before", ...about });
    while ("run" in reply) {
      const call = reply.run ?? e;
      running.set(e.tool_use_id, { call, ask: reply.ask });
      try {
        answers.push(await next(call));
      } catch (error) {
        await tell($, { kind: "gone", ...about });
        throw error;
      } finally {
        running.delete(e.tool_use_id);
      }
      const { deny, text, result, isError } = answers.at(-1);
      const said = deny ?? text ?? (typeof result === "string" ? result : JSON.stringify(result));
      const is_error = isError || deny !== undefined;
      reply = await send($, { kind: "after", ...about, text: said, is_error, shape: shapeOf(result) });
    }
    if (reply.refuse) return { deny: reply.refuse };
    return withContext("keep" in reply ? answers.at(reply.keep) : { result: reply.result }, reply.context);
  }).catch(async ($, e, next) => ({ deny: failure(next.error) }));

  // This only tightens Claude Code's own decision.
  on("tool.check", async ($, e, next) => {
    const verdict = await next(e);
    const judged = running.get(e.tool_use_id);
    if (!judged || verdict.decision === "deny") return verdict;
    // Another hook of Claude Code's may have rewritten the call since it was judged.
    const isSame = Object.keys(e.input).every((key) => JSON.stringify(e.input[key]) === JSON.stringify(judged.call[key]));
    const final = { ...e.input, tool: e.tool, tool_use_id: e.tool_use_id };
    const { refuse, ask } = isSame ? judged : await send($, { kind: "check", e: final, call: "" });
    if (refuse) return { decision: "deny", reason: refuse };
    const reason = ask ?? judged.ask;
    return reason ? { decision: "ask", reason } : verdict;
  }).catch(async ($, e, next) => ({ decision: "deny", reason: failure(next.error) }));
}
