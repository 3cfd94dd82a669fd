// The terminal panel: the machine's programs, of which it shows one, and its listening ports.
// Where there is no machine, it runs a command at a time.

import { events, get, post, request } from "../api.js";
import {
  $, button, dialog, draw, h, keepDraft, name, reporting, size, submitOnEnter,
} from "../dom.js";
import { isOpen } from "../panels.js";
import { branch, refresh } from "../route.js";
import { ending, Terminal } from "./terminal.js";

const CHOICE = `terminal ${branch ?? ""}`;
const LOOPBACK = /^(localhost|.*\.localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?\])$/;

let machine = { lasting: false, programs: [], ports: [] };
let hasMachine;
let shown = null; // The program's name, which is kept after it has ended.
let command = null; // What aborts the one that is running, where there is no machine.
let wantsShell = false; // The user opened the panel before it knew what there is to show.
let isStarting = false;

const terminal = new Terminal(drawHeader, resolveLink);
const clearCommand = keepDraft($("command"));

// A program that prints `localhost` means the machine. This computer's own ports are not its to link.
function resolveLink(text) {
  const url = text && URL.canParse(text) && new URL(text);
  if (!url || !LOOPBACK.test(url.hostname)) return url ? url.href : null;
  const found = machine.ports.find(({ port }) => port === Number(url.port || 80));
  return found ? found.url + url.pathname.slice(1) + url.search + url.hash : null;
}

function drawHeader() {
  const { lasting, programs, ports } = machine;
  const running = programs.filter((each) => each.running);
  const tab = (each) =>
    Object.assign(
      button(name(each.name), () => show(each.name), each.running ? "button" : "button.ended"),
      { title: name(each.summary), ariaPressed: each.name === shown },
    );
  const portLink = ({ port, process, url }) => {
    const title = `Open port ${port}${process && `, of ${name(process)}`}`;
    return h("a.button", { href: url, target: "_blank", rel: "noreferrer", title }, `:${port}`);
  };
  const isLive = terminal.isAttached || Boolean(command);
  draw($("programs"), [programs, shown], () => programs.map(tab));
  draw($("ports"), ports, () => ports.map(portLink));
  $("program-count").textContent = running.length || "";
  $("new-shell").hidden = !hasMachine || (isLive && !lasting && !shown);
  $("stop-program").hidden = !isLive;
  $("keys").hidden = !terminal.isAttached;
  $("run").hidden = hasMachine !== false;
  $("run").querySelector("button").disabled = Boolean(command);
  $("terminal-status").textContent = status();
}

function status() {
  if (!hasMachine && !shown) return command ? "Running" : "This backend has no terminal, so commands get no input";
  if (isStarting) return "Starting…";
  if (terminal.isLost) return "The connection is lost";
  if (!terminal.isAttached) return shown ? `${name(shown)} has ended` : "";
  const program = machine.programs.find((each) => each.name === shown);
  return program && !program.is_own ? name(program.summary) : "";
}

function show(program, takesFocus = true) {
  if (program !== shown || !terminal.isAttached) {
    shown = program;
    sessionStorage.setItem(CHOICE, program);
    terminal.attach(program);
  }
  if (takesFocus) terminal.focus();
}

async function startShell() {
  if (!machine.lasting) {
    terminal.attach((shown = null));
    return terminal.focus();
  }
  if (isStarting) return;
  isStarting = true;
  shown = null;
  terminal.expect();
  terminal.focus();
  try {
    const [rows, columns] = terminal.size;
    const started = await post("programs", {}, { rows, columns });
    machine.programs.push(started);
    show(started.name, false);
  } catch (error) {
    terminal.detach();
    terminal.note(error.message);
  } finally {
    isStarting = false;
    drawHeader();
  }
}

function stop() {
  if (command) return command.abort();
  if (!shown) return terminal.detach("The shell was ended.");
  const program = machine.programs.find((each) => each.name === shown);
  const query = { name: shown };
  const end = () => request("DELETE", "programs", { query });
  if (program?.is_own) return end();
  const text = h("p", {}, "It ends for everyone who is watching it.");
  return dialog(`Stop ${name(shown)}?`, text, "Stop", end);
}

// Goes back to the program that this tab last showed. Only a user's click starts a machine.
function choose() {
  if (!isOpen("terminal") || hasMachine === undefined || isStarting) return;
  const isAsked = wantsShell;
  wantsShell = false;
  if (!hasMachine) return isAsked && $("command").focus();
  if (terminal.isAttached) return isAsked && terminal.focus();
  const running = machine.programs.filter((each) => each.running);
  const last = running.find((each) => each.name === sessionStorage.getItem(CHOICE));
  // The last screen of one that has ended stays, until the user chooses another.
  const next = last ?? ((isAsked || !shown) && running[0]);
  if (next) show(next.name, isAsked || document.activeElement === document.body);
  else if (isAsked) startShell();
}

async function runCommand(submission) {
  submission.preventDefault();
  const line = $("command").value;
  if (command || !line.trim()) return;
  const { signal } = (command = new AbortController());
  clearCommand();
  terminal.detach();
  shown = null;
  terminal.note(`$ ${line}`);
  drawHeader();
  try {
    for await (const event of events("POST", "exec", { json: { command: line }, signal })) {
      if (event.text) terminal.write(event.text.replaceAll("\n", "\r\n"));
      else if (event.type === "dropped") terminal.note(`${size(event.bytes)} of output skipped`);
      else if (event.type !== "started") terminal.note(ending(event));
    }
  } catch (error) {
    terminal.note(signal.aborted ? "stopped" : error.message);
  }
  command = null;
  drawHeader();
  refresh();
}

export async function drawTerminal() {
  const before = terminal.turn;
  const found = await get("programs").catch(() => null); // The banner says why.
  if (!found || before !== terminal.turn) return; // It may list one that has ended meanwhile.
  [machine, hasMachine] = [found, found.terminal];
  choose();
  drawHeader();
}

$("terminal").addEventListener("opened", () => {
  wantsShell = true;
  terminal.fit();
  if (hasMachine !== undefined) choose();
});
// One button may take another's place, so a double click's second half must do nothing.
$("new-shell").onclick = ({ detail }) => detail < 2 && startShell();
$("stop-program").onclick = reporting(({ detail }) => detail < 2 && stop());
$("run").onsubmit = runCommand;
submitOnEnter($("command"));

const edge = $("terminal-edge");
const setHeight = (height) => $("terminal").style.setProperty("--height", height);
setHeight(sessionStorage.getItem("terminal-height"));
edge.onpointerdown = (event) => {
  event.preventDefault();
  edge.setPointerCapture(event.pointerId);
};
edge.onpointermove = ({ pointerId, clientY }) => {
  if (!edge.hasPointerCapture(pointerId)) return;
  const height = `${100 * (1 - clientY / innerHeight)}dvh`;
  sessionStorage.setItem("terminal-height", height);
  setHeight(height);
};

// Only these end with the page.
addEventListener("beforeunload", (event) => {
  if (command || (terminal.isAttached && !shown)) event.preventDefault();
});
