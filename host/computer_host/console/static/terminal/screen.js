// A terminal's grid of cells and its cursor. It knows nothing of escape codes or of the page.

import { BLANK, isMark, isWide, joins, PLAIN, reflow, textOf } from "./cells.js";

const MOST_SCROLLBACK = 5000;
const LONGEST_CELL = 32;
const REORDERS = /[\u202a-\u202e\u2066-\u2069]/;

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

export class Screen {
  changes = 0; // Of the scrollback, so that a view can tell when to look at it.
  #scrollback = [];

  constructor(rows, columns) {
    Object.assign(this, { rows, columns });
    this.reset();
  }

  // A line in it never changes.
  get scrollback() {
    this.#scrollback.splice(0, this.#scrollback.length - MOST_SCROLLBACK);
    return this.#scrollback;
  }

  clearScrollback() {
    this.#scrollback = [];
    this.changes++;
  }

  reset() {
    this.main = null; // The main screen's lines and cursors, while the alternate one shows.
    this.x = this.y = 0;
    this.tabs = null; // Every eighth column, until a program sets its own.
    this.softReset();
    this.lines = this.#blankLines(this.rows);
  }

  softReset() {
    this.style = PLAIN;
    this.link = null;
    this.saved = { x: 0, y: 0, style: PLAIN };
    this.modes = { wrap: true, cursor: true, wheelKeys: true };
    [this.top, this.bottom] = [0, this.rows - 1];
  }

  // The alternate screen is only cut to size, as its program draws it again.
  resize(rows, columns) {
    if (rows === this.rows && columns === this.columns) return;
    Object.assign(this, { rows, columns, top: 0, bottom: rows - 1 });
    this.#reflow(this.main ?? this);
    if (!this.main) return;
    this.lines = Array.from({ length: rows }, (_, y) => this.lines[y] ?? []);
    for (const line of this.lines) this.#cut(line, columns);
    this.moveTo(this.x, this.y);
  }

  // After the last column, `x` rests one past it, until a character wraps or the cursor moves.
  print(text) {
    const style = this.link ? { ...this.style, link: this.link } : this.style;
    for (const character of text) {
      if (character < "\u0300") this.#put(character, style, false);
      else if (!this.#join(character)) this.#put(character, style, isWide(character));
    }
  }

  // Rows count from the top of the scrolling region, if the program has asked for that.
  address(x, y) {
    this.moveTo(x, this.modes.origin ? Math.min(this.top + y, this.bottom) : y);
  }

  tab(count) {
    const isStop = (x) => this.tabs?.has(x) ?? x % 8 === 0;
    const step = Math.sign(count);
    let x = this.column;
    for (let left = Math.abs(count); left && x >= 0 && x < this.columns; left -= isStop(x)) x += step;
    if (this.x < this.columns || count < 0) this.moveTo(x, this.y);
  }

  setTab(isStop) {
    this.tabs ??= new Set(Array.from({ length: 128 }, (_, n) => 8 * n));
    this.tabs[isStop ? "add" : "delete"](this.column);
  }

  moveTo(x, y) {
    [this.x, this.y] = [clamp(x, 0, this.columns - 1), clamp(y, 0, this.rows - 1)];
  }

  // It stops at the edge of the scrolling region, if it starts inside it.
  moveBy(right, down) {
    const [least, most] = [
      this.y >= this.top ? this.top : 0,
      this.y <= this.bottom ? this.bottom : this.rows,
    ];
    this.moveTo(this.column + right, clamp(this.y + down, least, most));
  }

  get column() {
    return Math.min(this.x, this.columns - 1);
  }

  lineFeed() {
    if (this.y === this.bottom) this.scrollUp(1);
    this.moveTo(this.x, this.y === this.bottom ? this.y : this.y + 1);
  }

  reverseLineFeed() {
    if (this.y === this.top) this.scroll(this.top, -1);
    else this.moveBy(0, -1);
  }

  scrollUp(count) {
    if (count === 1 && this.bottom - this.top === this.rows - 1) {
      // A flood comes this way, and splicing would take most of its time.
      const gone = this.lines.shift();
      this.lines.push(this.#blankLine());
      return this.main || this.#keep(gone);
    }
    const gone = this.scroll(this.top, count);
    if (this.top === 0 && !this.main) for (const line of gone) this.#keep(line);
  }

  // Moves the region's lines from `first` on up, or down if `count` is negative.
  scroll(first, count) {
    if (first < this.top || first > this.bottom) return [];
    const size = Math.min(Math.abs(count), this.bottom - first + 1);
    const [from, to] =
      count > 0 ? [first, this.bottom - size + 1] : [this.bottom - size + 1, first];
    const gone = this.lines.splice(from, size);
    this.lines.splice(to, 0, ...this.#blankLines(size));
    return gone;
  }

  setRegion(top, bottom) {
    if (top < Math.min(bottom, this.rows - 1)) {
      [this.top, this.bottom] = [top, Math.min(bottom, this.rows - 1)];
      this.address(0, 0);
    }
  }

  erase(y, start = 0, end = this.columns) {
    const line = this.#padded(y, start);
    const { background } = this.style;
    this.#split(line, start);
    this.#split(line, end);
    if (end >= this.columns) Object.assign(line, { length: start, wraps: false });
    if (end < this.columns || background) {
      const blank = background ? { text: " ", style: { background } } : BLANK;
      for (let x = start; x < Math.min(end, this.columns); x++) line[x] = blank;
    }
  }

  // Shifts the rest of the cursor's line right, or left if `count` is negative.
  shift(count) {
    const line = this.#padded(this.y, this.column);
    this.#split(line, this.column);
    if (count < 0) {
      this.#split(line, this.column - count);
      line.splice(this.column, -count);
      line.wraps = false;
    } else line.splice(this.column, 0, ...Array(Math.min(count, this.columns)).fill(BLANK));
    this.#cut(line, this.columns);
  }

  save() {
    this.saved = { x: this.x, y: this.y, style: this.style };
  }

  restore() {
    this.moveTo(this.saved.x, this.saved.y);
    this.style = this.saved.style;
  }

  useAlternate(wanted) {
    if (wanted && !this.main) {
      const { lines, x, y, saved } = this;
      this.main = { lines, x, y, saved: { ...saved } };
      this.lines = this.#blankLines(this.rows);
    } else if (!wanted && this.main) Object.assign(this, this.main, { main: null });
  }

  // A screen that was full stays full, with lines from the scrollback if it has grown.
  #reflow(main) {
    const { scrollback, rows } = this;
    const used = Math.max(main.y, main.lines.findLastIndex((line) => textOf(line).trim())) + 1;
    const marks = [{ x: 0, y: 0 }, main, main.saved].map(({ x, y }) => ({
      x,
      y: scrollback.length + Math.min(y, used - 1),
    }));
    const all = reflow([...scrollback, ...main.lines.slice(0, used)], this.columns, marks);
    const [first, cursor, saved] = marks;
    const top = clamp(all.length - rows, used === main.lines.length ? 0 : first.y, cursor.y);
    const copy = (line = []) => Object.assign([...line], { wraps: line.wraps });
    main.lines = Array.from({ length: rows }, (_, y) => copy(all[top + y]));
    Object.assign(main, { x: cursor.x, y: cursor.y - top });
    Object.assign(main.saved, { x: saved.x, y: saved.y - top });
    this.#scrollback = all.slice(0, top);
    this.changes++;
  }

  #put(text, style, isWide) {
    const width = isWide ? 2 : 1;
    if (this.x + width > this.columns && this.modes.wrap) {
      this.#cut(this.#padded(this.y, this.x), this.x);
      this.lines[this.y].wraps = true;
      this.lineFeed();
      this.x = 0;
    }
    this.x = Math.min(this.x, this.columns - width);
    if (this.modes.insert) this.shift(width);
    const line = this.#padded(this.y, this.x);
    this.#split(line, this.x);
    this.#split(line, this.x + width);
    line[this.x++] = { text, style, isWide };
    if (isWide) line[this.x++] = { text: "", style };
  }

  // Adds a character to the cell before the cursor, if it belongs there. That may widen the cell.
  #join(character) {
    const line = this.lines[this.y];
    const x = line[this.x - 1]?.text === "" ? this.x - 2 : this.x - 1;
    const cell = line[x];
    if (!cell || !joins(cell.text, character)) return isMark(character);
    if (cell.text.length >= LONGEST_CELL || REORDERS.test(character)) return true;
    const text = cell.text + character;
    if (cell.isWide || !isWide(text)) line[x] = { ...cell, text };
    else {
      this.x = x;
      this.#put(text, cell.style, true);
    }
    return true;
  }

  #cut(line, length) {
    this.#split(line, length);
    line.length = Math.min(line.length, length);
  }

  // Half of a wide character cannot stay.
  #split(line, x) {
    if (x > 0 && line[x]?.text === "") line[x - 1] = line[x] = BLANK;
  }

  #padded(y, length) {
    const line = this.lines[y];
    while (line.length < length) line.push(BLANK);
    return line;
  }

  #keep(line) {
    this.changes++;
    if (this.#scrollback.push(line) > 2 * MOST_SCROLLBACK) this.#scrollback = this.scrollback;
  }

  // What is erased, or scrolls in, takes the background that is in use.
  #blankLine() {
    const { background } = this.style;
    return background ? Array(this.columns).fill({ text: " ", style: { background } }) : [];
  }

  #blankLines(count) {
    return Array.from({ length: count }, () => this.#blankLine());
  }
}
