// Finds the texts in what Claude Code is about to give the model, and remembers which of them hookfold has judged.
// `hookfold install claude` writes this file beside the mod, and overwrites any change to it.

const MAX_KNOWN_CHARACTERS = 32 * 1024 * 1024;
const MAX_RESULTS = 256;
// How the stand-in for a text begins, the service's too.
export const WITHHELD = "[hookfold: this text is withheld";

// The tools' results that hooks on tool.call have just passed, and that Claude Code has yet to store.
const passedResults = new Set();
// By trimmed text, what the model is to read in its place, or null for the text itself. The oldest comes first.
const known = new Map();
let knownCharacters = 0;

// Returns a message's content with `change` applied to each text. Thinking, tool calls and media stay as they are.
export function mapContent(content, change) {
  if (typeof content === "string") return change(content);
  return content?.map((block) => {
    if (block.type === "text") return { ...block, text: change(block.text) };
    const isNested = block.type === "tool_result" || block.type === "search_result";
    return isNested && block.content ? { ...block, content: mapContent(block.content, change) } : block;
  });
}

// The same for a whole request: its system prompt, what MCP servers say of their tools, and all but the model's words.
export function mapRequest(body, change) {
  const mapDocument = (block) =>
    block.source?.type === "text" ? { ...block, source: { ...block.source, data: change(block.source.data) } } : block;
  const mapMessage = (message) => {
    if (message.role === "assistant") return message;
    const content = mapContent(message.content, change);
    return { ...message, content: Array.isArray(content) ? content.map(mapDocument) : content };
  };
  const mapProse = (key, value) =>
    typeof value === "string" && /^(description|title|default)$/.test(key) ? change(value) : value;
  const mapTool = (tool) => (tool.name?.startsWith("mcp__") ? JSON.parse(JSON.stringify(tool), mapProse) : tool);
  const system = mapContent(body.system, change);
  return { ...body, system, tools: body.tools?.map(mapTool), messages: body.messages.map(mapMessage) };
}

function remember(text, shown) {
  const key = text.trim();
  forget(key);
  known.set(key, shown === text ? null : shown);
  knownCharacters += key.length;
  while (knownCharacters > MAX_KNOWN_CHARACTERS) forget(known.keys().next().value);
}

function forget(key) {
  if (known.delete(key)) knownCharacters -= key.length;
}

// Returns `value` as the model may read it, which is `value` itself if nothing has changed. `map` finds its texts.
// `recall` gives what stands for a text that has been judged before. `judge` is given the others, all at once.
export async function screen(value, map, recall, judge) {
  const shown = new Map();
  map(value, (text) => {
    if (!shown.has(text)) shown.set(text, text.trim() ? recall(text) : text);
    return text;
  });
  const texts = [...shown.keys()].filter((text) => shown.get(text) === undefined);
  const answers = texts.length ? await judge(texts) : [];
  texts.forEach((text, at) => {
    shown.set(text, answers[at]);
    if (!answers[at].startsWith(WITHHELD)) remember(text, answers[at]);
    if (answers[at] !== text) remember(answers[at], answers[at]);
  });
  const isSame = [...shown].every(([text, answer]) => text === answer);
  return isSame ? value : map(value, (text) => shown.get(text));
}

export function notePassedResult(text) {
  passedResults.add(text);
  if (passedResults.size > MAX_RESULTS) passedResults.delete(passedResults.values().next().value);
}

export function recallResult(text) {
  if (!passedResults.delete(text)) return undefined;
  remember(text, text);
  return text;
}

export function recallAny(text) {
  const shown = known.get(text.trim());
  return shown === null ? text : shown;
}

export function modelRequest(body) {
  try {
    const parsed = JSON.parse(body);
    return Array.isArray(parsed.messages) ? parsed : undefined;
  } catch {
    return undefined;
  }
}
