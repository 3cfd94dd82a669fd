// A line is an array of cells, which may be shorter than the screen is wide. It `wraps` if its text
// goes on in the next. The right half of a wide character is a cell with no text.

export const PLAIN = Object.freeze({});
export const BLANK = Object.freeze({ text: " ", style: PLAIN });

const MARK = /[\p{Mn}\p{Me}\p{Cf}\u1160-\u11ff]/u;
const WIDE =
  /(?!\p{RI})[\p{Emoji_Presentation}\u1100-\u115f\u2329\u232a\u2e80-\u303e\u3041-\ua4cf\ua960-\ua97f\uac00-\ud7a3\uf900-\ufaff\ufe10-\ufe19\ufe30-\ufe6f\uff00-\uff60\uffe0-\uffe6\u{16fe0}-\u{1b2ff}\u{1f200}-\u{1f265}\u{20000}-\u{3fffd}]/u;
// A skin tone, the second letter of a flag, or a further person in a family.
const ONE_EMOJI = /(\p{EBase}\ufe0f?\p{EMod}|^\p{RI}{2}|\p{ExtPict}[\ufe0f\p{EMod}]*\u200d\p{ExtPict})$/u;
const WIDE_EMOJI = /^(\p{Emoji}\ufe0f|\p{RI}{2}|\p{EBase}\p{EMod})/u;

export const isMark = (character) => MARK.test(character);

// Whether a character belongs in the cell before it, which holds `text`.
export const joins = (text, character) =>
  isMark(character) || (character > "\u2000" && ONE_EMOJI.test(text + character));

export const isWide = (text) => WIDE.test(text) || WIDE_EMOJI.test(text);

// The same text at another width. Each of `marks` is an {x, y} in it, and moves with its cell.
// A line that needs no change stays the same array.
export function reflow(lines, columns, marks) {
  const result = [];
  const places = marks.map((mark) => ({ ...mark }));
  for (let first = 0, end; first < lines.length; first = end) {
    for (end = first + 1; lines[end - 1].wraps && end < lines.length; ) end++;
    const offsets = places.map(({ x, y }) =>
      y >= first && y < end ? lines.slice(first, y).reduce((sum, it) => sum + it.length, x) : -1,
    );
    const isWhole = end === first + 1 && lines[first].length <= columns;
    const cells = isWhole ? lines[first] : trimmed(lines.slice(first, end).flat(), columns, offsets);
    let start = 0;
    do {
      const stop = start + columns - (cells[start + columns]?.text === "" ? 1 : 0);
      offsets.forEach((offset, n) => {
        if (offset < start) return;
        Object.assign(marks[n], { x: Math.min(offset - start, columns), y: result.length });
      });
      const wraps = stop < cells.length;
      result.push(isWhole ? cells : Object.assign(cells.slice(start, stop), { wraps }));
      start = stop;
    } while (start < cells.length);
  }
  return result;
}

// Blanks that only fill a line, as a coloured bar's do, must not make lines of their own.
function trimmed(cells, columns, offsets) {
  const least = Math.max(columns, ...offsets);
  while (cells.length > least && cells.at(-1).text === " ") cells.pop();
  return cells;
}

export const textOf = (line) => line.map((cell) => cell.text).join("");
