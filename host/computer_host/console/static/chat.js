// The chat with the task agent. The server has the conversation, and the page only follows it.

import { get, post, request } from "./api.js";
import { $, dialog, empty, following, h, keepDraft, reporting, submitOnEnter, visible } from "./dom.js";
import { markdown } from "./markdown.js";
import { suggest } from "./panels.js";

const WELCOME = "The agent can read and write these files, run commands and use your skills.";
const WHILE_BUSY = 300;

const [input, messages] = [$("message"), $("messages")];
const log = following(messages);
const clearInput = keepDraft(input);
let shown = { started: undefined, count: 0, last: null };
let drawing = Promise.resolve();
let timer;
let isSending = false;

// One at a time, as each goes on from what the last one drew.
export const drawChat = () => (drawing = drawing.then(catchUp).catch(showLost));

async function catchUp() {
  const isFirst = shown.started === undefined;
  // The last event is read again: one that the server made up, or did not store, may have changed.
  let chat = await get("chat", { offset: Math.max(0, shown.count - 1) });
  const same = JSON.stringify(chat.events[0] ?? null) === JSON.stringify(shown.last);
  if (chat.started === shown.started && same && chat.model === shown.model) {
    chat.events.shift();
  } else {
    if (shown.count) chat = await get("chat");
    shown = { started: chat.started, model: chat.model, count: 0, last: null };
    messages.replaceChildren(
      empty(chat.model ? WELCOME : `${chat.problem} Then start the console again.`),
    );
  }
  if (isFirst && chat.model && innerWidth >= 1200) suggest("chat");
  log.change(() => {
    chat.events.forEach(show);
    showOutput(chat.output);
    showState(chat);
  });
  clearTimeout(timer);
  if (chat.busy) timer = setTimeout(drawChat, WHILE_BUSY);
}

function showState({ model, busy }) {
  $("model").textContent = model ?? "";
  input.disabled = !model;
  $("send").disabled = !model || busy || isSending;
  $("new-chat").disabled = busy || !shown.count;
  $("toggle-chat").classList.toggle("busy", busy);
  [$("activity").hidden, $("stop-chat").hidden] = [!busy, false];
  if (!busy) return;
  const { type, tool, time } = shown.last;
  const doing = type === "tool_call" ? `Running ${visible(tool)}` : "Waiting for the model";
  $("doing").textContent = `${doing}… ${Math.max(0, Math.floor(Date.now() / 1000 - time))} s`;
}

// A running call opens when it first prints. The user may close it again.
function showOutput(output) {
  const call = shown.last?.type === "tool_call" && messages.lastChild;
  if (!call || !output) return;
  if (!call.live) {
    const element = call.appendChild(h("pre.live"));
    call.live = { element, log: following(element) };
    call.open = true;
  }
  const [{ element, log }, text] = [call.live, visible(output.trimEnd())];
  if (element.textContent !== text) log.change(() => (element.textContent = text));
}

function showLost(error) {
  $("doing").textContent = `This chat may be out of date. ${visible(error.message)}`;
  [$("activity").hidden, $("stop-chat").hidden, $("send").disabled] = [false, true, true];
  $("toggle-chat").classList.remove("busy");
}

// The argument that says most about a call.
function subject(json) {
  try {
    const given = JSON.parse(json);
    return String(given.command ?? given.pattern ?? given.path ?? given.name ?? given.code ?? "");
  } catch {
    return json;
  }
}

function show(event) {
  const { type, text, tool, is_error, detail } = event;
  messages.querySelector(":scope > .empty")?.remove();
  const running = shown.last?.type === "tool_call" && messages.lastChild;
  if (running) finish(running, type === "tool_result" ? event : null);
  if (type === "tool_call") {
    const label = h(
      "span.name",
      {},
      h("b", {}, visible(tool)),
      ` ${visible(subject(text).replace(/\s+/g, " "))}`,
    );
    const summary = h("summary", {}, label, h("span.badge.running", {}, "running"));
    messages.append(h("details.call", {}, summary, h("pre", {}, visible(text))));
  } else if (type === "answer" && !text.trim()) {
    messages.append(h("p.message.problem", {}, "The model answered with nothing."));
  } else if (event.markdown) {
    messages.append(h(`div.message.prose.${type}`, {}, markdown(event.markdown)));
  } else if (type !== "tool_result") {
    const kind = is_error || type === "error" ? "problem" : type === "notice" ? "stopped" : type;
    messages.append(h(`p.message.${kind}`, {}, visible(text ?? detail ?? "Stopped.")));
  }
  shown.count++;
  shown.last = event;
}

// A call that failed is opened, so that the reason shows.
function finish(call, result) {
  const exitCode = result?.text.match(/^Exit code: (-?[1-9]\d*)/)?.[1];
  const state = !result ? "stopped" : result.is_error || exitCode ? "failed" : "done";
  const textContent = exitCode ? `exit ${exitCode}` : state;
  Object.assign(call.querySelector(".badge"), { className: `badge ${state}`, textContent });
  if (result) call.live?.element.remove();
  if (result) call.append(h("pre.reply", {}, visible(result.text)));
  call.open ||= state === "failed";
}

// A message that is refused stays in the box.
$("ask").onsubmit = reporting(async (event) => {
  event.preventDefault();
  const text = input.value.trim();
  if (!text || $("send").disabled) return;
  $("send").disabled = isSending = true;
  try {
    await post("chat", {}, { text, detach: true });
    if (input.value.trim() === text) clearInput();
  } finally {
    isSending = false;
    await drawChat();
    log.toEnd();
  }
});
submitOnEnter(input);

$("stop-chat").onclick = reporting(() => post("chat/stop").then(drawChat));

$("new-chat").onclick = () => {
  const text = h("p", {}, "This conversation is discarded, and its jobs end. The files stay.");
  dialog("Start a new chat?", text, "New chat", () => request("DELETE", "chat").then(drawChat));
};
