// The mouse and its wheel: for the program if it has asked, and otherwise for links and selecting.

import { $ } from "../dom.js";
import { cellSize } from "./view.js";

const ADDRESS = /https?:\/\/[^\s"'<>`│]*[^\s"'<>`│.,:;!?)\]]/g;
const [RELEASE, MOTION, WHEEL] = [3, 32, 64];
const MOST_LINES = 50; // From one turn of the wheel.

// `resolve` gives the address that a link opens, or null if it leads nowhere.
export function track(screen, send, focus, resolve) {
  const frame = $("screen");
  // Shift keeps the mouse for the page, as in a desktop terminal.
  const isTheirs = (event) => screen.modes.mouse && !event.shiftKey;
  const linkAt = (event) => resolve(findLink(event));
  const isOpening = (event) => (event.ctrlKey || event.metaKey) && linkAt(event);
  let [held, lastPlace, turned] = [null, "", 0];

  function report(event, button, isRelease = false) {
    const [height, width] = cellSize();
    const { left, top } = $("rows").getBoundingClientRect();
    const cell = (pixels, each, most) => Math.max(1, Math.min(most, Math.ceil(pixels / each)));
    const x = cell(event.clientX - left, width, screen.columns);
    const y = cell(event.clientY - top, height, screen.rows);
    if (button & MOTION && lastPlace === `${x};${y}`) return;
    lastPlace = `${x};${y}`;
    const keys = 8 * event.altKey + 16 * event.ctrlKey;
    if (screen.modes.mouseAsText) send(`\x1b[<${button + keys};${x};${y}${isRelease ? "m" : "M"}`);
    else if (Math.max(x, y) < 224) {
      send(Uint8Array.of(27, 91, 77, 32 + keys + (isRelease ? RELEASE : button), 32 + x, 32 + y));
    }
  }

  frame.onmousedown = (event) => {
    const isOnScrollbar = event.target === frame && event.offsetX >= frame.clientWidth;
    if (isOpening(event)) return event.preventDefault();
    if (!isTheirs(event) || event.button > 2 || isOnScrollbar) return;
    event.preventDefault();
    focus();
    report(event, (held = event.button));
  };
  addEventListener("mouseup", (event) => {
    if (held !== null && screen.modes.mouse) report(event, held, true);
    held = null;
  });
  addEventListener("mousemove", (event) => {
    const { mouse } = screen.modes;
    const isInside = frame.contains(event.target);
    const link = isInside && linkAt(event);
    frame.title = link ? `Ctrl-click or ⌘-click opens ${link}` : "";
    if (held === null ? mouse === "moves" && isInside && isTheirs(event) : mouse && mouse !== "clicks") {
      report(event, MOTION + (held ?? RELEASE));
    }
  });
  // With text selected the keyboard is left unfocused, so that Ctrl-C copies.
  frame.onclick = (event) => {
    if (isOpening(event)) open(linkAt(event), "_blank", "noreferrer");
    else if (getSelection().isCollapsed) focus();
  };
  // A browser's menu offers Paste only over a text box, so the keyboard's goes under the pointer.
  frame.oncontextmenu = (event) => {
    if (isTheirs(event)) return event.preventDefault();
    if (!getSelection().isCollapsed) return;
    const { style } = $("keyboard");
    [style.left, style.top] = [`${event.clientX - 8}px`, `${event.clientY - 8}px`];
    style.pointerEvents = "auto";
    focus();
    setTimeout(() => (style.pointerEvents = ""), 200);
  };

  // A full-screen program such as less has no scrollback, and gets arrow keys instead.
  const onWheel = (event) => {
    const wantsKeys = screen.main && screen.modes.wheelKeys;
    if (event.ctrlKey || !(isTheirs(event) || wantsKeys)) return;
    event.preventDefault();
    const linesInUnit = [1 / cellSize()[0], 1, screen.rows][event.deltaMode];
    // A program scrolls about three lines for each report.
    turned += (event.deltaY * linesInUnit) / (isTheirs(event) ? 3 : 1);
    const [count, isDown] = [Math.min(Math.trunc(Math.abs(turned)), MOST_LINES), turned > 0];
    turned %= 1;
    for (let n = 0; n < count; n++) {
      if (isTheirs(event)) report(event, WHEEL + isDown);
      else send(`\x1b${screen.modes.applicationKeys ? "O" : "["}${isDown ? "B" : "A"}`);
    }
  };
  frame.addEventListener("wheel", onWheel, { passive: false });
}

// What the program linked the cell under the pointer to, or the address that the cell is part of.
function findLink({ target, clientX }) {
  const row = target.closest("#screen > div > div");
  const x = row && Math.floor((clientX - row.getBoundingClientRect().left) / cellSize()[1]);
  if (!row?.line[x]) return null;
  if (row.line[x].style.link) return row.line[x].style.link;
  const [scrollback, rows] = [$("scrollback"), $("rows")];
  const before = (it) => (it === rows.firstChild ? scrollback.lastChild : it.previousSibling);
  const after = (it) => (it === scrollback.lastChild ? rows.firstChild : it.nextSibling);
  // One character for each cell, so that places agree.
  const spelled = ({ line }) => line.map(({ text }) => (text.length === 1 ? text : " ")).join("");
  let [text, at] = [spelled(row), x];
  for (let it = before(row); it?.line.wraps; it = before(it)) {
    [text, at] = [spelled(it) + text, at + it.line.length];
  }
  for (let it = row; it.line.wraps && (it = after(it)); ) text += spelled(it);
  const covers = (found) => found.index <= at && at < found.index + found[0].length;
  return [...text.matchAll(ADDRESS)].find(covers)?.[0];
}
