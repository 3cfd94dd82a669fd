// The page's terminal, and its connection to one program at a time.

import { connect } from "../api.js";
import { $, relative, visible } from "../dom.js";
import { Interpreter } from "./escapes.js";
import { listen } from "./keyboard.js";
import { track } from "./pointer.js";
import { Screen } from "./screen.js";
import { measure, paint, toEnd } from "./view.js";

const PIECE = 1 << 16;
const SETTLE = 80; // A window that is being dragged has many sizes, and a program redraws for each.

export class Terminal {
  turn = 0; // Goes up whenever it attaches or is detached.
  isLost = false;
  #screen = new Screen(24, 80);
  #interpreter = new Interpreter(this.#screen, (text) => this.#send(text));
  #socket = null;
  #waiting = null; // Messages for a socket that is not yet open.
  #fitting = [24, 80];
  #awaitsDrawing = false; // That is made for the size that it attached with.
  #onChange;

  constructor(onChange, resolveLink) {
    this.#onChange = onChange;
    const type = (input) => {
      this.#claimSize();
      this.#send(input);
    };
    this.focus = listen(this.#screen, type, (text) => this.#send(text));
    track(this.#screen, (input) => this.#send(input), this.focus, resolveLink);
    let timer;
    new ResizeObserver(() => {
      clearTimeout(timer);
      timer = setTimeout(() => this.fit(), SETTLE);
    }).observe($("screen"));
    $("screen").addEventListener("pointerdown", () => this.#claimSize());
  }

  get isAttached() {
    return Boolean(this.#socket);
  }

  get size() {
    return this.#fitting;
  }

  // Clears the screen for a program that is about to start, and keeps what is typed meanwhile.
  expect() {
    const waiting = this.#socket ? null : this.#waiting;
    this.detach();
    this.isLost = false;
    this.#waiting = waiting ?? [];
    this.write("\x18\x1bc\x1b[3J");
    this.fit();
    this.#screen.resize(...this.#fitting);
    toEnd();
    this.#onChange();
  }

  // With no name it starts a shell, which ends with the connection.
  attach(name) {
    this.expect();
    const [rows, columns] = this.#fitting;
    const socket = (this.#socket = connect("terminal", { name, rows, columns }));
    const decoder = new TextDecoder();
    let last = null;
    this.#awaitsDrawing = true;
    socket.onopen = () => {
      for (const message of this.#waiting) socket.send(message);
      this.#waiting = null;
    };
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") {
        this.write(decoder.decode(data, { stream: true }));
        if (this.#awaitsDrawing) {
          this.#awaitsDrawing = false;
          this.#claimSize();
        }
        return this.#post(JSON.stringify({ drawn: data.byteLength }));
      }
      const event = JSON.parse(data);
      if (event.type !== "size") return (last = ending(event));
      this.#screen.resize(event.rows, event.columns);
      paint(this.#screen);
    };
    socket.onclose = () => {
      this.isLost = last === null;
      this.detach(last ?? "The connection is lost.");
    };
    this.#onChange();
  }

  detach(note) {
    const socket = this.#socket;
    this.turn++;
    this.#socket = this.#waiting = null;
    if (!socket) return;
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
    if (note) this.note(note);
    this.#onChange();
  }

  write(output) {
    this.#interpreter.write(output);
    paint(this.#screen);
  }

  // A note starts on a line of its own, whatever state a program left the screen in.
  note(text) {
    this.write("\x18\x0f\x1b(B\x1b[?1049l\x1b[!p");
    if (this.#screen.x) this.write("\r\n");
    this.write(`\x1b[2m${visible(text).replaceAll("\n", "\r\n")}\x1b[m\r\n\x1b[?25l`);
  }

  fit() {
    if (!$("screen").clientHeight) return;
    const before = String(this.#fitting);
    this.#fitting = measure();
    if (String(this.#fitting) !== before) this.#setSize();
    paint(this.#screen);
  }

  // Of those who watch a program, the last to type or resize sets its size, and the rest follow.
  #claimSize() {
    const { rows, columns } = this.#screen;
    if (String(this.#fitting) !== String([rows, columns])) this.#setSize();
  }

  #setSize() {
    if (this.#socket && this.#awaitsDrawing) return;
    this.#screen.resize(...this.#fitting);
    this.#post(JSON.stringify({ size: this.#fitting }));
    paint(this.#screen);
  }

  #send(input) {
    const bytes = typeof input === "string" ? new TextEncoder().encode(input) : input;
    for (let at = 0; at < bytes.length; at += PIECE) this.#post(bytes.subarray(at, at + PIECE));
  }

  #post(message) {
    if (this.#waiting) this.#waiting.push(message);
    else if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(message);
  }
}

// How a command or a program ended, in words.
export function ending(event) {
  if (event.type === "error") return event.detail;
  const { status, exit_code, conflicts = [], skipped = [], restarted, value = null } = event;
  return [
    restarted && "The machine had restarted, so earlier background processes are gone.",
    value !== null && JSON.stringify(value),
    ...conflicts.map(({ path }) => `conflict in ${relative(path)}`),
    ...skipped.map(({ path, reason }) => `not stored: ${relative(path)} (${reason})`),
    ...(event.report ?? []),
    status === "completed" ? `exit ${exit_code}` : status.replace("_", " "),
  ]
    .filter(Boolean)
    .join("\n");
}
