// hookfold's mod for Claude Code. `hookfold install claude` writes this file, and overwrites any change to it.
// It only carries events to hookfold's service. There, service/transport.py and claude/messages.py describe them.

import { WITHHELD, mapContent, mapRequest, modelRequest, screen } from "./texts.js";
import { notePassedResult, recallAny, recallResult } from "./texts.js";

const START = [];
const IF_REMOVED = "";
const REMEDY = "Run `hookfold doctor` in a terminal to find the cause.";
const FORMAT = 2;
const PIECE = 2 * 1024 * 1024;
// For a whole exchange, with the start of the service.
const DEADLINE_SECONDS = 540;
const UNHEARD =
  "Claude Code keeps instructions, skills and Stop from this mod, as it does under an organisation's " +
  "policy, so they are not judged. Tool calls are. An administrator can run `hookfold install --system claude`.";

let socketPath, firstCwd, startedSession, transcriptPath, lastInForce;
let hearsRows = false;
let hasWarnedUnheard = false;
// By tool_use_id, what the service last let run.
const running = new Map();
// The ids of those calls whose tool has run and failed. Claude Code gives a call that it declined as an error too.
const failed = new Set();
// By tool_use_id, the commands in skills' text that the service has let run, and whose output it waits for.
const skillCommands = new Map();

// ---- Talking to the service

function timeLeft(deadline) {
  const left = deadline - Date.now();
  if (left <= 0) throw new Error(`the hooks took more than ${DEADLINE_SECONDS} s`);
  return Math.min(left, 30_000);
}

// The client also checks that the socket's folder is the user's own.
async function start($, deadline) {
  const [python, , , client] = START;
  if (!(await $.fs.exists(python)) || !(await $.fs.exists(client))) throw new Error(IF_REMOVED);
  const started = await $.process.run(START, { timeoutMs: timeLeft(deadline) });
  if (started.exitCode !== 0) throw new Error(`its service cannot start: ${started.stderr.trim().split("\n").pop()}`);
  socketPath = started.stdout;
}

// A request is made again only if no service took it.
async function request($, path, body, deadline) {
  for (let tries = 0; ; tries++) {
    if (tries || !socketPath) await start($, deadline);
    try {
      const options = { method: "POST", body, socketPath, timeoutMs: timeLeft(deadline) };
      const response = await $.http.fetch(`http://localhost${path}`, options);
      if (response.ok) return response;
      if (response.status !== 503 || tries > 2) throw new Error(response.text || "its service keeps ending");
    } catch (error) {
      if (/ECONNRESET|EPIPE/.test(error.message)) throw new Error("the service ended before it had answered");
      if (tries > 2 || !/ENOENT|ECONNREFUSED/.test(error.message)) throw error;
    }
  }
}

async function send($, message, deadline = Date.now() + DEADLINE_SECONDS * 1000) {
  const [session_id, cwd] = await Promise.all([$.session.id(), $.session.cwd()]);
  firstCwd ??= cwd;
  const envelope = { format: FORMAT, session_id, cwd, first_cwd: firstCwd, transcript_path: transcriptPath };
  // In ASCII, so that it can be cut anywhere.
  const body = JSON.stringify({ ...envelope, ...message }).replace(
    /[\u0080-\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  const place = `/claude/${crypto.randomUUID()}`;
  let sent = 0;
  for (; body.length - sent > PIECE; sent += PIECE) {
    await request($, `${place}/part/${sent}`, body.slice(sent, sent + PIECE), deadline);
  }
  let response = await request($, `${place}/send/${sent}`, body.slice(sent), deadline);
  let text = response.text;
  while (response.status !== 200) {
    response = await request($, `${place}/wait/${text.length}`, "", deadline);
    text += response.text;
  }
  const reply = JSON.parse(text);
  for (const notice of reply.notices ?? []) await show($, message.session_id ?? session_id, notice);
  return reply;
}

// Claude Code does not say whether a service that ended had read the message. So this is only for what is harmless to
// judge twice: text to be masked, and a tool's result, for which the next service has no chain.
function sendOrRepeat($, message) {
  const deadline = Date.now() + DEADLINE_SECONDS * 1000;
  return send($, message, deadline).catch((error) => {
    if (!/the service (ended|was restarted)/.test(error.message)) throw error;
    return send($, message, deadline);
  });
}

// Claude Code puts the mod's name before each line. Another event may overtake a session's start, and then the service
// says twice what is in force.
async function show($, session, notice) {
  if (notice.startsWith("hookfold: in force")) {
    if (lastInForce === `${session} ${notice}`) return;
    lastInForce = `${session} ${notice}`;
  }
  await $.ui.log(notice.replace(/^hookfold: /, ""));
}

// Sends what is never refused. If that fails, the reply is empty.
async function tell($, message) {
  try {
    return await send($, message);
  } catch (error) {
    if (message.kind === "start") await $.ui.log(failure(error));
    return {};
  }
}

function failure(error) {
  const cause = error?.message ?? "the mod took too long";
  return `hookfold cannot judge this, so it is refused: ${cause}.${cause.includes(IF_REMOVED) ? "" : ` ${REMEDY}`}`;
}

async function permissionMode($) {
  return (await $.state.get({ plugin: "engine", key: "mode" }).catch(() => ({}))).value;
}

// ---- Text on its way to the model

function withheld(error) {
  return `${WITHHELD}. ${failure(error)}]`;
}

// A withheld row is lost for good, so it is worth asking twice. The API takes no blank text.
async function judgeTexts($, texts) {
  try {
    const reply = await sendOrRepeat($, { kind: "text", texts });
    return texts.map((_, at) => (reply.texts[at].trim() ? reply.texts[at] : "(no content)"));
  } catch (error) {
    return texts.map(() => withheld(error));
  }
}

// ---- Tools, and the commands in a skill's text

// The service has masked the reason already. Judging it again would withhold it just when it says what is broken.
function refuseCall(e, reason) {
  notePassedResult(`<tool_use_error>${reason}</tool_use_error>`);
  notePassedResult(`${e.tool} ran, and a plugin withheld its result: ${reason}`);
  return { deny: reason };
}

function shapeOf(result) {
  const emptied = (key, value) => (value?.length > 1000 && value.slice ? value.slice(0, 0) : value);
  return JSON.parse(JSON.stringify(result ?? null, emptied));
}

function withContext(answer, context) {
  return context.length ? { ...answer, context: [...(answer.context ?? []), ...context] } : answer;
}

// Claude Code runs a skill's commands with a tool.check, but no tool.call. So the whole call is judged here, where it
// can only run as it is or be refused.
async function judgeSkillCommand($, e) {
  const call = { ...e.input, tool: e.tool, tool_use_id: e.tool_use_id, agentId: e.agentId };
  const about = { e: call, call: crypto.randomUUID(), is_in_skill: true };
  const reply = await send($, { kind: "before", ...about, permission_mode: await permissionMode($) });
  if (!("run" in reply)) return { refuse: reply.refuse ?? "a hookfold plugin answered in this command's place" };
  await dropSkillCommands($, (id) => id === e.tool_use_id);
  skillCommands.set(e.tool_use_id, { about });
  return reply;
}

// Tells the service that no output will come of the commands whose id is picked.
async function dropSkillCommands($, isPicked) {
  for (const [id, { about }] of [...skillCommands]) {
    if (isPicked(id) && skillCommands.delete(id)) await tell($, { kind: "gone", ...about });
  }
}

// A command's output is seen only within the skill's text, so that text is the result of each of its commands in turn.
// Of several loads of one skill, the last is taken, since an earlier one may have failed.
async function concludeSkillCommands($, skill, text) {
  const loadOf = (id) => id.slice(0, id.lastIndexOf(":"));
  const ofSkill = [...skillCommands].filter(([, command]) => command.skill === skill);
  const ofLoad = ofSkill.filter(([id]) => loadOf(id) === loadOf(ofSkill.at(-1)[0]));
  for (const [id] of ofLoad) skillCommands.delete(id);
  for (const [, { about }] of ofLoad) {
    const reply = await send($, { kind: "after", ...about, text });
    text = [reply.refuse ?? reply.result?.stdout ?? text, ...(reply.context ?? [])].join("\n\n");
  }
  return text;
}

// Another hook of Claude Code's may have rewritten the call since it was judged.
async function judgeAgainIfChanged($, e, judged) {
  const isSame = Object.keys(e.input).every((key) => JSON.stringify(e.input[key]) === JSON.stringify(judged.call[key]));
  if (isSame) return judged;
  const final = { ...e.input, tool: e.tool, tool_use_id: e.tool_use_id };
  const { refuse, ask } = await send($, { kind: "check", e: final, call: "" });
  return { refuse, ask: ask ?? judged.ask };
}

// ---- Other events

// Raises one of the events of command hooks in hookfold too, and adds its answer to that of Claude Code's own hooks.
async function raiseClassic($, e, next) {
  return withClassicReply(await send($, { kind: "classic", classic: e }), await next(e));
}

function withClassicReply(reply, answer) {
  const block = [reply.refuse, answer.block].filter(Boolean).join("\n\n");
  const additionalContext = [...(answer.additionalContext ?? []), ...(reply.context ?? [])];
  return { ...answer, ...(block && { block }), ...(reply.context && { additionalContext }) };
}

async function blockOnFailure($, e, next) {
  return { block: failure(next.error) };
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
    if (!agent_id) await dropSkillCommands($, (id) => !skillCommands.get(id)?.about.e.agentId);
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

  // This comes before session.start, and again after each /clear, resume and compaction.
  on("classic.SessionStart", async ($, e, next) => {
    const kind = e.session_id === startedSession ? "classic" : "start";
    startedSession = e.session_id;
    transcriptPath = e.transcript_path;
    return withClassicReply(await tell($, { kind, session_id: e.session_id, classic: e }), await next(e));
  });

  on("session.start", async ($, e, next) => {
    firstCwd = e.cwd;
    if (!startedSession) {
      startedSession = await $.session.id();
      await tell($, { kind: "start" });
    }
    return next(e);
  });

  on("session.end", async ($, e, next) => {
    startedSession = undefined;
    await tell($, { kind: "end", text: e.reason, ...(e.sessionId && { session_id: e.sessionId }) });
    return next(e);
  });

  on("prompt.submit", async ($, e, next) => {
    const permission_mode = await permissionMode($);
    const origin = e.agentId ? "subagent" : e.origin?.kind;
    const reply = await send($, { kind: "prompt", text: e.text, context: e.context, origin, permission_mode });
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

  // Each row of a conversation is judged before it is stored, so the transcript and a resumed session have it masked.
  on("session.append", async ($, e, next) => {
    hearsRows = true;
    if (e.door === "response" || e.message.role !== "user") return next(e);
    const recall = e.door === "tool-result" ? recallResult : () => undefined;
    const content = await screen(e.message.content, mapContent, recall, (texts) => judgeTexts($, texts));
    return next(content === e.message.content ? e : { ...e, message: { ...e.message, content } });
  }).catch(async ($, e, next) => {
    const content = mapContent(e.message.content, () => withheld(next.error));
    return next(e.door === "response" ? e : { ...e, message: { ...e.message, content } });
  });

  // A request to the model also holds what was never a row of this process: the system prompt, MCP tools' descriptions,
  // a resumed history, a fetched page that a small model is to sum up.
  on("http.fetch", { url: /\/messages\b|[rR]awPredict|\/invoke\b/ }, async ($, e, next) => {
    const body = modelRequest(e.init?.body);
    const screened = body && (await screen(body, mapRequest, recallAny, (texts) => judgeTexts($, texts)));
    return next(screened === body ? e : { ...e, init: { ...e.init, body: JSON.stringify(screened) } });
  }).catch(async ($, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  on("tool.call", async ($, e, next) => {
    if (!hearsRows && !hasWarnedUnheard) {
      hasWarnedUnheard = true;
      await $.ui.log(UNHEARD);
    }
    const about = { e, call: crypto.randomUUID() };
    const answers = [];
    let reply = await send($, { kind: "before", ...about, permission_mode: await permissionMode($) });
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
        await dropSkillCommands($, (id) => id.startsWith(`${e.tool_use_id}:`));
      }
      const { deny, text, result, isError } = answers.at(-1);
      const said = deny ?? text ?? (typeof result === "string" ? result : JSON.stringify(result));
      const is_error = isError || deny !== undefined;
      const has_failed = failed.delete(e.tool_use_id);
      const outcome = { text: said, is_error, has_failed, shape: shapeOf(result) };
      reply = await sendOrRepeat($, { kind: "after", ...about, ...outcome });
    }
    if (reply.refuse) return refuseCall(e, reply.refuse);
    const answer = "keep" in reply ? answers.at(reply.keep) : { result: reply.result };
    if (answer.text) notePassedResult(answer.text);
    return withContext(answer, reply.context);
  }).catch(async ($, e, next) => refuseCall(e, failure(next.error)));

  // This only tightens Claude Code's own decision. Where nobody can be asked, it takes a question as a refusal.
  on("tool.check", async ($, e, next) => {
    const verdict = await next(e);
    if (!e.tool_use_id || verdict.decision === "deny") return verdict;
    const judged = running.get(e.tool_use_id);
    if (!judged && e.tool !== "Bash" && e.tool !== "PowerShell") return verdict;
    const { refuse, ask } = judged ? await judgeAgainIfChanged($, e, judged) : await judgeSkillCommand($, e);
    if (refuse) return { decision: "deny", reason: refuse };
    if (!ask) return verdict;
    // Where Claude Code would have asked anyway, its dialog leaves the reason out.
    if (verdict.decision === "ask") await $.ui.log(`this ${e.tool} call needs your approval: ${ask}`);
    return { decision: "ask", reason: ask };
  }).catch(async ($, e, next) => ({ decision: "deny", reason: failure(next.error) }));

  on("classic.PostToolUseFailure", async ($, e, next) => {
    if (running.has(e.tool_use_id)) failed.add(e.tool_use_id);
    return next(e);
  });

  on("classic.PreSkillShellCommand", async ($, e, next) => {
    const command = skillCommands.get(e.tool_use_id);
    if (command) command.skill = e.command_name;
    return next(e);
  });

  on("skill.prompt", async ($, e, next) => {
    const prompt = await next(e);
    return { ...prompt, text: await concludeSkillCommands($, e.skill, prompt.text) };
  }).catch(async ($, e, next) => ({ text: withheld(next.error) }));

  on("classic.PermissionRequest", async ($, e, next) => {
    const { refuse } = await send($, { kind: "classic", classic: e });
    return refuse ? { decision: { behavior: "deny", message: refuse } } : next(e);
  }).catch(async ($, e, next) => ({ decision: { behavior: "deny", message: failure(next.error) } }));

  on("classic.UserPromptExpansion", raiseClassic).catch(blockOnFailure);
  on("classic.PreCompact", raiseClassic).catch(blockOnFailure);
  on("classic.ConfigChange", raiseClassic).catch(blockOnFailure);
  on("classic.TaskCreated", raiseClassic).catch(blockOnFailure);
  on("classic.Elicitation", raiseClassic).catch(blockOnFailure);
  on("classic.ElicitationResult", raiseClassic).catch(blockOnFailure);

  // Without the service these go on as they came. To refuse the first four would keep the agent working for ever.
  on("classic.Stop", raiseClassic);
  on("classic.SubagentStop", raiseClassic);
  on("classic.TeammateIdle", raiseClassic);
  on("classic.TaskCompleted", raiseClassic);
  on("classic.SubagentStart", raiseClassic);
  on("classic.StopFailure", raiseClassic);
  on("classic.PostCompact", raiseClassic);
  on("classic.Notification", raiseClassic);
  on("classic.PermissionDenied", raiseClassic);
  on("classic.InstructionsLoaded", raiseClassic);
  on("classic.CwdChanged", raiseClassic);
  on("classic.DirectoryAdded", raiseClassic);
  on("classic.Setup", raiseClassic);
}
