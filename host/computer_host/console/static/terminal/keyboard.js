// Turns keys, typed text and pastes into what a terminal would send.

import { $, button } from "../dom.js";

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
  // Shift-Tab is the way out for someone with no mouse, and the others paste.
  if (metaKey || (shiftKey && ["Tab", "Insert"].includes(key)) || (ctrlKey && key === "v"))
    return null;
  if (letter && held > 1) return `\x1b[1;${held}${letter}`;
  if (letter) return `\x1b${key in FUNCTION || modes.applicationKeys ? "O" : "["}${letter}`;
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${held > 1 ? `;${held}` : ""}~`;
  if (key in SINGLE) return (altKey ? "\x1b" : "") + SINGLE[key];
  if (ctrlKey && !altKey && (shiftKey ? /^[@^_]$/ : /^[ a-z[\\\]]$/i).test(key)) {
    return String.fromCharCode(key.charCodeAt(0) & 0x1f);
  }
  // On a Mac, Option makes characters such as `@` and `|`.
  const isMeta = altKey && !ctrlKey && /^[ -~]$/.test(key) && !navigator.platform.startsWith("Mac");
  return isMeta ? `\x1b${key}` : null;
}

export function listen(screen, send) {
  const [frame, keyboard] = [$("screen"), $("keyboard")];
  const focus = () => keyboard.focus({ preventScroll: true });
  const type = (text) => {
    frame.scrollTop = frame.scrollHeight;
    send(text);
  };
  // With text selected the keyboard is left unfocused, so that Ctrl-C copies.
  frame.onclick = () => getSelection().isCollapsed && focus();
  frame.onkeydown = (event) => {
    const isShortcut = event.ctrlKey || event.metaKey || event.key === "Shift";
    if (event.isComposing || (isShortcut && event.target !== keyboard)) return;
    focus();
    const text = encode(event, screen.modes);
    if (text === null) return;
    event.preventDefault();
    type(text);
  };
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
