// Draws a Screen in the page, as text that can be selected.

import { $, draw, following, h } from "../dom.js";
import { BLANK } from "./cells.js";

const FLAGS = ["bold", "faint", "italic", "underline", "hidden", "struck"];
const PADDING = 10;
const RULER = 100; // Its width in cells.
const FLOOD = 200; // Lines in a frame. So many are left undrawn until the output pauses.
const PAUSE = 200;
const LONGEST_UPDATE = 500; // For which a program may hold the screen, while it draws.

const [frame, scrollback, rows] = [$("screen"), $("scrollback"), $("rows")];
const log = following(frame);
const kept = new WeakMap(); // A line of the scrollback -> its element.
let drawn = []; // Each row's cells, and the cursor's column if it was there.
let [isScheduled, seenChanges, paintedAt] = [false, 0, 0];
let later;

export const { toEnd } = log;

// The height and width of a cell, in pixels.
export function cellSize() {
  const { height, width } = $("ruler").getBoundingClientRect();
  return [height, width / RULER];
}

// The rows and columns that fit.
export function measure() {
  const [height, width] = cellSize();
  const fit = (room, each) => Math.max(2, Math.floor(room / each));
  return [fit(frame.offsetHeight, height), fit(frame.clientWidth - 2 * PADDING, width)];
}

// Once a frame at most, however fast output comes.
export function paint(screen) {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame((now) => {
    isScheduled = false;
    const isHeld = screen.modes.synchronized && now < paintedAt + LONGEST_UPDATE;
    const isFlood = screen.changes - seenChanges > FLOOD;
    clearTimeout(later);
    if (isHeld || isFlood) later = setTimeout(paint, PAUSE, screen);
    if (isHeld) return;
    [seenChanges, paintedAt] = [screen.changes, now];
    log.change(() => {
      scrollback.hidden = Boolean(screen.main);
      if (!isFlood) draw(scrollback, screen.changes, () => screen.scrollback.map(keptElement));
      paintRows(screen);
    });
  });
}

function keptElement(line) {
  if (!kept.has(line)) kept.set(line, build(line, -1));
  return kept.get(line);
}

function paintRows(screen) {
  frame.dataset.cursor = screen.modes.shape ?? "block";
  frame.classList.toggle("has-mouse", Boolean(screen.modes.mouse));
  while (rows.childElementCount > screen.rows) rows.lastChild.remove();
  drawn = screen.lines.map((line, y) => {
    const cells = Object.assign([...line], { wraps: line.wraps });
    const cursor = y === screen.y && screen.modes.cursor ? screen.column : -1;
    const [old, element] = [drawn[y], rows.children[y]];
    const isSame =
      old?.cursor === cursor &&
      old.cells.wraps === cells.wraps &&
      old.cells.length === cells.length &&
      cells.every((cell, x) => cell === old.cells[x]);
    if (!element) rows.append(build(cells, cursor));
    else if (!isSame) element.replaceWith(build(cells, cursor));
    return { cells, cursor };
  });
}

// The element has its `line`, for what is copied or clicked.
function build(line, cursor) {
  const element = h("div", { line });
  if (line[cursor]?.text === "") cursor--;
  let run = null;
  for (let x = 0; x < Math.max(line.length, cursor + 1); x++) {
    const { text, style, isWide } = line[x] ?? BLANK;
    // A fallback font's glyph may be of any width, so it gets a box of its own.
    const isAlone = x === cursor || isWide || text >= "\u0370";
    if (!text) continue;
    if (isAlone || run?.style !== style) {
      element.append(span(style, [x === cursor && "cursor", isAlone && "cell", isWide && "wide"]));
      run = { style: isAlone ? null : style, node: element.lastChild.appendChild(new Text()) };
    }
    run.node.appendData(text);
  }
  return element;
}

function span(style, classes) {
  const element = h("span");
  element.className = [...classes, ...FLAGS.filter((flag) => style[flag]), style.link && "linked"]
    .filter(Boolean)
    .join(" ");
  const { color = "", background = "" } = style;
  const swapped = [background || "var(--page)", color || "var(--text)"];
  [element.style.color, element.style.backgroundColor] = style.inverse
    ? swapped
    : [color, background];
  return element;
}

// A line that wrapped is copied as one, and the blanks that fill a row are left out.
frame.addEventListener("copy", (event) => {
  if (getSelection().isCollapsed) return;
  const range = getSelection().getRangeAt(0);
  const shown = [...(scrollback.hidden ? [] : scrollback.children), ...rows.children];
  const parts = shown.filter((row) => range.intersectsNode(row)).map((row) => {
    const part = new Range();
    part.selectNodeContents(row);
    if (row.contains(range.startContainer)) part.setStart(range.startContainer, range.startOffset);
    if (row.contains(range.endContainer)) part.setEnd(range.endContainer, range.endOffset);
    return row.line.wraps ? String(part) : `${String(part).trimEnd()}\n`;
  });
  event.clipboardData.setData("text/plain", parts.join("").replace(/\n+$/, ""));
  event.preventDefault();
});
