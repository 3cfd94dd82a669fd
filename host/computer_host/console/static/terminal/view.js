// Draws a Screen in the page, as text that can be selected.

import { $, following, h } from "../dom.js";
import { MOST_SCROLLBACK, PLAIN } from "./screen.js";

const FLAGS = ["bold", "faint", "italic", "underline", "hidden", "struck"];
const PADDING = 10;
const FLOOD = 200; // Lines in a frame. So many are left undrawn until the output pauses.
const PAUSE = 200;

const [frame, scrollback, rows] = [$("screen"), $("scrollback"), $("rows")];
const log = following(frame);
let drawn = []; // Each row's cells, and the cursor's column if it was there.
let isScheduled = false;
let afterFlood;

// The rows and columns that fit.
export function measure() {
  const probe = rows.appendChild(h("div", {}, h("span", {}, "0".repeat(100))));
  const [height, width] = [
    probe.offsetHeight,
    probe.firstChild.getBoundingClientRect().width / 100,
  ];
  probe.remove();
  const fit = (room, each) => Math.max(2, Math.floor(room / each));
  return [fit(frame.clientHeight, height), fit(frame.clientWidth - 2 * PADDING, width)];
}

// Once a frame at most, however fast output comes.
export function paint(screen) {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(() => {
    isScheduled = false;
    const catchUp = () => paintScrollback(screen.scrolledOff.splice(0));
    clearTimeout(afterFlood);
    log.change(() => {
      if (screen.scrolledOff.length < FLOOD) catchUp();
      else afterFlood = setTimeout(log.change, PAUSE, catchUp);
      paintRows(screen);
    });
  });
}

function paintScrollback(lines) {
  if (lines.includes(null)) scrollback.replaceChildren();
  const fresh = lines.filter(Boolean).slice(-MOST_SCROLLBACK);
  scrollback.append(...fresh.map((cells) => build(cells, -1)));
  for (let excess = scrollback.childElementCount - MOST_SCROLLBACK; excess > 0; excess--) {
    scrollback.firstChild.remove();
  }
}

function paintRows(screen) {
  while (rows.childElementCount > screen.rows) rows.lastChild.remove();
  drawn = screen.lines.map((line, y) => {
    const cells = line.slice(0, screen.columns);
    const cursor = y === screen.y && screen.modes.cursor ? screen.column : -1;
    const [old, element] = [drawn[y], rows.children[y]];
    const isSame =
      old?.cursor === cursor &&
      old.cells.length === cells.length &&
      cells.every((cell, x) => cell === old.cells[x]);
    if (!element) rows.append(build(cells, cursor));
    else if (!isSame) element.replaceWith(build(cells, cursor));
    return { cells, cursor };
  });
}

function build(cells, cursor) {
  const element = h("div");
  let run = null;
  for (let x = 0; x < Math.max(cells.length, cursor + 1); x++) {
    const { text, style, isWide } = cells[x] ?? { text: " ", style: PLAIN };
    // A fallback font's glyph may be of any width, so it gets a box of its own.
    const isAlone = x === cursor || text >= "\u0370";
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
  element.className = [...classes, ...FLAGS.filter((flag) => style[flag])]
    .filter(Boolean)
    .join(" ");
  const { color = "", background = "" } = style;
  const swapped = [background || "var(--page)", color || "var(--text)"];
  [element.style.color, element.style.backgroundColor] = style.inverse
    ? swapped
    : [color, background];
  return element;
}
