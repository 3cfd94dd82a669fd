// The terminal: a shell on the workspace's machine or, where there is none, a command at a time.

import { connect, events } from "../api.js";
import { $, relative, size, submitOnEnter, visible } from "../dom.js";
import { isOpen } from "../panels.js";
import { refresh } from "../route.js";
import { Interpreter } from "./escapes.js";
import { listen } from "./keyboard.js";
import { Screen } from "./screen.js";
import { measure, paint } from "./view.js";

const PIECE = 1 << 16;

let hasMachine;
let session = null; // What is running: {send, resize, end}.
let hasStarted = false;

const screen = new Screen(24, 80);
const interpreter = new Interpreter(screen, (text) => session?.send?.(text));
const focus = listen(screen, (text) => session?.send?.(text));

function write(output) {
  interpreter.write(output);
  paint(screen);
}

// A note starts on a line of its own, whatever state a program left the screen in.
function note(text) {
  write(`\x18\x1b(B\x1b[?1049l\x1b[!p${screen.x ? "\r\n" : ""}`);
  write(`\x1b[2m${visible(text).replaceAll("\n", "\r\n")}\x1b[m\r\n`);
}

function setSession(next, status) {
  session = next;
  $("terminal-status").textContent = status;
  $("end-shell").hidden = !next;
  $("new-shell").hidden = Boolean(next) || !hasMachine;
  $("keys").hidden = !next?.send;
  $("run").querySelector("button").disabled = Boolean(next);
  refresh();
}

function ending(event) {
  if (event.type === "error") return event.detail;
  const { status, exit_code, conflicts, skipped, restarted, value } = event;
  return [
    restarted && "The machine had restarted, so earlier background processes are gone.",
    value !== null && JSON.stringify(value),
    ...conflicts.map(({ path }) => `conflict in ${relative(path)}`),
    ...skipped.map(({ path, reason }) => `not stored: ${relative(path)} (${reason})`),
    status === "completed" ? `exit ${exit_code}` : status.replace("_", " "),
  ]
    .filter(Boolean)
    .join("\n");
}

function startShell() {
  if (session) return;
  hasStarted = true;
  const socket = connect("terminal", { rows: screen.rows, columns: screen.columns });
  const opened = new Promise((resolve) => (socket.onopen = resolve));
  const post = (message) =>
    opened.then(() => socket.readyState === WebSocket.OPEN && socket.send(message));
  const decoder = new TextDecoder();
  let last = "The connection to the shell is lost.";
  socket.onmessage = ({ data }) => {
    if (typeof data === "string") return (last = ending(JSON.parse(data)));
    write(decoder.decode(data, { stream: true }));
    post(JSON.stringify({ drawn: data.byteLength }));
  };
  const onOutput = () => ($("terminal-status").textContent = "A shell on the workspace's machine");
  socket.addEventListener("message", onOutput, { once: true });
  socket.onclose = () => {
    note(last);
    setSession(null, "The shell has ended");
  };
  const send = (text) => {
    const bytes = new TextEncoder().encode(text);
    for (let at = 0; at < bytes.length; at += PIECE) post(bytes.subarray(at, at + PIECE));
  };
  const resize = () => post(JSON.stringify({ size: [screen.rows, screen.columns] }));
  const end = () => {
    last = "The shell was ended.";
    socket.close();
  };
  setSession({ send, resize, end }, "Starting the machine…");
  focus();
}

async function runCommand(submission) {
  submission.preventDefault();
  const command = $("command").value;
  if (session || !command.trim()) return;
  const controller = new AbortController();
  const { signal } = controller;
  $("command").value = "";
  note(`$ ${command}`);
  setSession({ end: () => controller.abort() }, "Running");
  try {
    for await (const event of events("POST", "exec", { json: { command }, signal })) {
      if (event.text) write(event.text.replaceAll("\n", "\r\n"));
      else if (event.type === "dropped") note(`${size(event.bytes)} of output skipped`);
      else if (event.type !== "started") note(ending(event));
    }
  } catch (error) {
    note(signal.aborted ? "stopped" : error.message);
  }
  setSession(null, "");
}

function fit() {
  if (!isOpen("terminal")) return;
  const [rows, columns] = measure();
  if (rows !== screen.rows || columns !== screen.columns) {
    screen.resize(rows, columns);
    session?.resize?.();
  }
  paint(screen);
}

function open() {
  fit();
  if (hasMachine && !hasStarted) startShell();
  else (hasMachine ? focus : () => $("command").focus())();
}

export function offerTerminal(available) {
  if (hasMachine === available) return;
  $("run").hidden = hasMachine = available;
  $("end-shell").textContent = available ? "End shell" : "Stop";
  setSession(session, available ? "" : "This backend has no terminal, so commands get no input");
  if (isOpen("terminal")) open();
}

new ResizeObserver(fit).observe($("screen"));
$("terminal").addEventListener("opened", open);
// The two buttons take each other's place, so a double click's second half must do nothing.
$("new-shell").onclick = ({ detail }) => detail < 2 && startShell();
$("end-shell").onclick = ({ detail }) => detail < 2 && session?.end();
$("run").onsubmit = runCommand;
submitOnEnter($("command"));
// Leaving the page would hang up on whatever runs here.
addEventListener("beforeunload", (event) => session && event.preventDefault());
