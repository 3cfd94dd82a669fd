// A terminal's grid of cells and its cursor. It knows nothing of escape codes or of the page.

export const MOST_SCROLLBACK = 5000;
export const PLAIN = Object.freeze({});

const BLANK = Object.freeze({ text: " ", style: PLAIN });
const ZERO_WIDTH = /[\p{Mn}\p{Me}\p{Cf}]/u;
const REORDERS = /[\u202a-\u202e\u2066-\u2069]/;
const WIDE =
  /(?![\u{1f1e6}-\u{1f1ff}])[\p{Emoji_Presentation}\u1100-\u115f\u2e80-\u303e\u3041-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff00-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}]/u;

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

// A line is an array of cells, which may be shorter than the screen is wide. The right half of a
// wide character is a cell with no text.
export class Screen {
  scrolledOff = []; // For the view to take. Null asks it to forget all that it has taken.

  constructor(rows, columns) {
    Object.assign(this, { rows, columns });
    this.reset();
  }

  reset() {
    this.lines = this.#blankLines(this.rows);
    this.hiddenLines = null; // The main screen, while the alternate one shows.
    this.x = this.y = 0;
    this.softReset();
  }

  softReset() {
    this.style = PLAIN;
    this.saved = { x: 0, y: 0, style: PLAIN };
    this.modes = { wrap: true, cursor: true };
    [this.top, this.bottom] = [0, this.rows - 1];
  }

  resize(rows, columns) {
    const fit = (lines, cursor, keep) => {
      while (lines.length > rows) {
        if (cursor.y < lines.length - 1) lines.pop();
        else {
          keep(lines.shift());
          cursor.y--;
        }
      }
      lines.push(...this.#blankLines(rows - lines.length));
    };
    const toScrollback = (line) => this.#keep(line);
    fit(this.lines, this, this.hiddenLines ? () => {} : toScrollback);
    if (this.hiddenLines) fit(this.hiddenLines, this.hiddenCursor, toScrollback);
    Object.assign(this, { rows, columns, top: 0, bottom: rows - 1 });
    this.moveTo(this.x, this.y);
  }

  // After the last column, `x` rests one past it, until a character wraps or the cursor moves.
  print(text) {
    for (const character of text) {
      const isSimple = character < "\u0300";
      if (!isSimple && ZERO_WIDTH.test(character)) this.#combine(character);
      else this.#put(character, !isSimple && this.columns > 1 && WIDE.test(character));
    }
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
      this.lines.push([]);
      return this.hiddenLines || this.#keep(gone);
    }
    const gone = this.scroll(this.top, count);
    if (this.top === 0 && !this.hiddenLines) for (const line of gone) this.#keep(line);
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
      this.moveTo(0, 0);
    }
  }

  erase(y, start = 0, end = this.columns) {
    const line = this.#padded(y, start);
    const { background } = this.style;
    this.#split(line, start);
    this.#split(line, end);
    if (end >= this.columns) line.length = start;
    if (end < this.columns || background) {
      const blank = background ? { text: " ", style: { background } } : BLANK;
      for (let x = start; x < Math.min(end, this.columns); x++) line[x] = blank;
    }
  }

  // Shifts the rest of the cursor's line right, or left if `count` is negative.
  shift(count) {
    const line = this.#padded(this.y, this.column);
    this.#split(line, this.column);
    line.length = Math.min(line.length, this.columns);
    if (count < 0) line.splice(this.column, -count);
    else line.splice(this.column, 0, ...Array(Math.min(count, this.columns)).fill(BLANK));
    line.length = Math.min(line.length, this.columns);
  }

  save() {
    this.saved = { x: this.x, y: this.y, style: this.style };
  }

  restore() {
    this.moveTo(this.saved.x, this.saved.y);
    this.style = this.saved.style;
  }

  useAlternate(wanted) {
    if (wanted && !this.hiddenLines) {
      this.hiddenCursor = { x: this.x, y: this.y };
      [this.hiddenLines, this.lines] = [this.lines, this.#blankLines(this.rows)];
    } else if (!wanted && this.hiddenLines) {
      [this.hiddenLines, this.lines] = [null, this.hiddenLines];
      this.moveTo(this.hiddenCursor.x, this.hiddenCursor.y);
    }
  }

  #put(text, isWide) {
    const width = isWide ? 2 : 1;
    if (this.x + width > this.columns && this.modes.wrap) {
      this.lineFeed();
      this.x = 0;
    }
    this.x = Math.min(this.x, this.columns - width);
    if (this.modes.insert) this.shift(width);
    const line = this.#padded(this.y, this.x);
    this.#split(line, this.x);
    this.#split(line, this.x + width);
    line[this.x++] = { text, style: this.style, isWide };
    if (isWide) line[this.x++] = { text: "", style: this.style };
  }

  #combine(mark) {
    const line = this.lines[this.y];
    const x = line[this.x - 1]?.text === "" ? this.x - 2 : this.x - 1;
    if (line[x]?.text.length < 16 && !REORDERS.test(mark))
      line[x] = { ...line[x], text: line[x].text + mark };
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
    if (this.scrolledOff.push(line) > 2 * MOST_SCROLLBACK) {
      this.scrolledOff = this.scrolledOff.slice(-MOST_SCROLLBACK);
    }
  }

  #blankLines(count) {
    return Array.from({ length: count }, () => []);
  }
}
