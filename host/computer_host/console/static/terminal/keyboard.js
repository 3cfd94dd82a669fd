// Turns keys, typed text and pastes into what a terminal would send.

import { $, button } from "../dom.js";
import { toEnd } from "./view.js";

const CURSOR = {
  ArrowUp: "A",
  ArrowDown: "B",
  ArrowRight: "C",
  ArrowLeft: "D",
  Home: "H",
  End: "F",
};
const FUNCTION = { F1: "P", F2: "Q", F3: "R", F4: "S" };
const NUMBERED = {
  Insert: 2,
  Delete: 3,
  PageUp: 5,
  PageDown: 6,
  F5: 15,
  F6: 17,
  F7: 18,
  F8: 19,
  F9: 20,
  F10: 21,
};
const SINGLE = { Enter: "\r", Tab: "\t", Backspace: "\x7f", Escape: "\x1b" };
const CONTROL = { "/": "\x1f", "-": "\x1f", 2: "\0", 6: "\x1e", Backspace: "\b" };
const IS_MAC = navigator.platform.startsWith("Mac");
// For a phone's keyboard, which lacks them.
const BUTTONS = {
  "Ctrl-C": { key: "c", ctrlKey: true },
  Esc: { key: "Escape" },
  Tab: { key: "Tab" },
  "↑": { key: "ArrowUp" },
  "↓": { key: "ArrowDown" },
};

// Null for a key that is left to the browser, or that comes as text.
function encode({ key, ctrlKey = false, altKey = false, shiftKey = false, metaKey }, modes) {
  const held = 1 + shiftKey + 2 * altKey + 4 * ctrlKey;
  const letter = CURSOR[key] ?? FUNCTION[key];
  if (metaKey || (ctrlKey && key === "Tab")) return null;
  if (shiftKey && key === "Tab") return "\x1b[Z";
  if (shiftKey && key === "Enter") return "\x1b\r"; // As Alt-Enter: a new line in an agent's prompt.
  if (ctrlKey && !altKey && !shiftKey && key in CONTROL) return CONTROL[key];
  if (letter && held > 1) return `\x1b[1;${held}${letter}`;
  if (letter) return `\x1b${key in FUNCTION || modes.applicationKeys ? "O" : "["}${letter}`;
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${held > 1 ? `;${held}` : ""}~`;
  if (key in SINGLE) return (altKey ? "\x1b" : "") + SINGLE[key];
  if (ctrlKey && !altKey && (shiftKey ? /^[@^_]$/ : /^[ a-z[\\\]]$/i).test(key)) {
    return String.fromCharCode(key.charCodeAt(0) & 0x1f);
  }
  // On a Mac, Option makes characters such as `@` and `|`.
  const isMeta = altKey && !ctrlKey && /^[ -~]$/.test(key) && !IS_MAC;
  return isMeta ? `\x1b${key}` : null;
}

// On a layout that is not Latin, a shortcut goes by the letter that is printed on the key as well.
function pressed({ key, code, ctrlKey, altKey, shiftKey, metaKey }) {
  const isForeign = (ctrlKey || metaKey) && !altKey && /^[^ -~]$/.test(key) && /^Key/.test(code);
  return { key: isForeign ? code[3] : key, ctrlKey, altKey, shiftKey, metaKey };
}

const isLetter = ({ key }, letter) => key.toLowerCase() === letter;
const isCommand = (keys) => (IS_MAC ? keys.metaKey : keys.ctrlKey && !keys.altKey);
const pastes = (keys) =>
  (isCommand(keys) && isLetter(keys, "v")) || (keys.shiftKey && keys.key === "Insert");

// `tell` is for what the user did not type.
export function listen(screen, send, tell) {
  const [frame, keyboard] = [$("screen"), $("keyboard")];
  const focus = () => keyboard.focus({ preventScroll: true });
  const type = (text) => {
    toEnd();
    send(text);
  };
  frame.onkeydown = (event) => {
    const keys = pressed(event);
    if (event.isComposing || ["Control", "Shift", "Alt", "Meta"].includes(keys.key)) return;
    // Tab is the program's, so someone with no mouse needs another way out.
    if (keys.ctrlKey && event.code === "Backquote") return $("toggle-terminal").focus();
    if (isCommand(keys) && isLetter(keys, "c") && (keys.shiftKey || event.target !== keyboard)) {
      const hasCopied = !getSelection().isCollapsed && document.execCommand("copy");
      focus(); // The next Ctrl-C interrupts.
      if (hasCopied || keys.shiftKey) return event.preventDefault();
    }
    if (keys.shiftKey && keys.key.startsWith("Page") && !screen.main) {
      frame.scrollTop += (keys.key === "PageUp" ? -0.9 : 0.9) * frame.clientHeight;
      return event.preventDefault();
    }
    focus();
    const text = pastes(keys) ? null : encode(keys, screen.modes);
    if (text === null) return;
    event.preventDefault();
    type(text);
  };
  keyboard.onfocus = () => screen.modes.focus && tell("\x1b[I");
  keyboard.onblur = () => screen.modes.focus && tell("\x1b[O");
  // An input method shows its choices beside the text box.
  keyboard.addEventListener("compositionstart", () => {
    const { left, top } = (frame.querySelector(".cursor") ?? $("rows")).getBoundingClientRect();
    [keyboard.style.left, keyboard.style.top] = [`${left}px`, `${top}px`];
  });
  keyboard.oninput = (event) => {
    if (event.isComposing) return;
    if (keyboard.value) type(keyboard.value.replaceAll("\n", "\r"));
    keyboard.value = "";
  };
  keyboard.addEventListener("compositionend", keyboard.oninput);
  frame.onpaste = (event) => {
    event.preventDefault();
    // An escape in the text could end the brackets early, and run the rest.
    const text = event.clipboardData
      .getData("text")
      .replace(/\r?\n/g, "\r")
      .replace(/(?![\t\r])\p{Cc}/gu, "");
    type(screen.modes.bracketedPaste ? `\x1b[200~${text}\x1b[201~` : text);
    focus();
  };
  const press = (key) => {
    type(encode(key, screen.modes));
    focus();
  };
  $("keys").append(
    ...Object.entries(BUTTONS).map(([label, key]) => button(label, () => press(key))),
  );
  return focus;
}
