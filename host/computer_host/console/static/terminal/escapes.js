// Reads a program's output as xterm would, and applies it to a Screen.
// Titles and the clipboard are left out, as output may be anybody's.

import { PLAIN } from "./cells.js";

const TOKEN = new RegExp(
  [
    /([^\x00-\x1f\x7f-\x9f]+)/, // Text
    /\x1b\[([<=>?]?)([\d:;]*)([ -/]*)([@-~])/, // A control sequence
    /\x1b([\]PX^_][^\x07\x18\x1b]*)(?:\x07|\x18|\x1b\\|(?=\x1b[^\\]))/, // A string
    /(\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x18\x1b]*\x1b?|[ -/]*)$)/, // Any of them, unfinished
    /\x1b([ -/]*[0-~])/, // An escape
    /([^])/, // A control character
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);
const LONGEST_UNFINISHED = 1 << 16;
const LINE_DRAWING = "◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·"; // For "`" to "~".
const MODES = {
  4: "insert", "?1": "applicationKeys", "?7": "wrap", "?25": "cursor", "?6": "origin",
  "?1004": "focus", "?1006": "mouseAsText", "?1007": "wheelKeys", "?2004": "bracketedPaste",
  "?2026": "synchronized",
};
const ALTERNATE = ["?47", "?1047", "?1049"];
const MOUSE = { "?1000": "clicks", "?1002": "drags", "?1003": "moves" };
// The text's and the background's, as in the style sheet. Programs choose their own by them.
const COLORS = { "]10;?": "e3e3/e6e6/ecec", "]11;?": "1616/1818/1d1d" };
const STYLES_ON = {
  1: "bold", 2: "faint", 3: "italic", 4: "underline", 7: "inverse", 8: "hidden", 9: "struck",
};

export class Interpreter {
  #unfinished = "";
  #drawsLines = [false, false]; // For each of the two character sets.
  #characterSet = 0;
  #lastText = " ";

  // `reply` sends the program the answer to a question that it asked.
  constructor(screen, reply) {
    Object.assign(this, { screen, reply });
  }

  write(output) {
    const tokens = (this.#unfinished + output).matchAll(TOKEN);
    this.#unfinished = "";
    for (const token of tokens) {
      const { 1: text, 2: prefix, 3: parameters, 4: suffix, 5: final } = token;
      const { 6: string, 7: unfinished, 8: escape, 9: control } = token;
      if (text) this.#print(text);
      else if (final) this.#sequence(prefix, parameters, suffix + final);
      else if (string) this.#string(string);
      else if (unfinished?.length < LONGEST_UNFINISHED) this.#unfinished = unfinished;
      else if (escape) this.#escape(escape);
      else if (control) this.#control(control);
    }
  }

  #print(text) {
    const drawn = (letter) => LINE_DRAWING[letter.charCodeAt(0) - 0x60];
    const shown = this.#drawsLines[this.#characterSet] ? text.replace(/[`-~]/g, drawn) : text;
    this.#lastText = shown;
    this.screen.print(shown);
  }

  #control(character) {
    const { screen } = this;
    if (character === "\r") screen.moveTo(0, screen.y);
    else if ("\n\v\f".includes(character)) screen.lineFeed();
    else if (character === "\b") screen.moveBy(-1, 0);
    else if (character === "\t") screen.tab(1);
    else if ("\x0e\x0f".includes(character)) this.#characterSet = Number(character === "\x0e");
  }

  #string(text) {
    if (text in COLORS) this.reply(`\x1b${text.slice(0, -1)}rgb:${COLORS[text]}\x1b\\`);
    else if (text.startsWith("]8;")) this.screen.link = text.match(/^]8;.*?;(https?:.*)/)?.[1];
  }

  #escape(name) {
    const { screen } = this;
    if ("()".includes(name[0])) this.#drawsLines["()".indexOf(name[0])] = name[1] === "0";
    else if (name === "H") screen.setTab(true);
    else if (name === "7") screen.save();
    else if (name === "8") screen.restore();
    else if (name === "D") screen.lineFeed();
    else if (name === "E") [..."\r\n"].forEach(this.#control, this);
    else if (name === "M") screen.reverseLineFeed();
    else if (name === "c") {
      screen.reset();
      [this.#drawsLines, this.#characterSet] = [[false, false], 0];
    }
  }

  #sequence(prefix, parameters, name) {
    const { screen } = this;
    const numbers = parameters.split(";").map((each) => Math.min(parseInt(each) || 0, 65_535));
    const [first, count] = [numbers[0], numbers[0] || 1];
    if (name === "h" || name === "l") {
      for (const number of numbers) this.#setMode(prefix + number, name === "h");
      return;
    }
    switch (prefix + name) {
      case "A": return screen.moveBy(0, -count);
      case "B": case "e": return screen.moveBy(0, count);
      case "C": case "a": return screen.moveBy(count, 0);
      case "D": return screen.moveBy(-count, 0);
      case "E": return screen.moveBy(-Infinity, count);
      case "F": return screen.moveBy(-Infinity, -count);
      case "G": case "`": return screen.moveTo(count - 1, screen.y);
      case "d": return screen.address(screen.x, count - 1);
      case "H": case "f": return screen.address((numbers[1] || 1) - 1, count - 1);
      case "I": return screen.tab(count);
      case "Z": return screen.tab(-count);
      case "g": return first === 3 ? (screen.tabs = new Set()) : screen.setTab(false);
      case "J": return this.#eraseScreen(first);
      case "K": return this.#eraseLine(first);
      case "X": return screen.erase(screen.y, screen.column, screen.column + count);
      case "@": return screen.shift(count);
      case "P": return screen.shift(-count);
      case "L": return screen.scroll(screen.y, -count);
      case "M": return screen.scroll(screen.y, count);
      case "S": return screen.scrollUp(count);
      case "T": return screen.scroll(screen.top, -count);
      case "b":
        return screen.print([...this.#lastText].pop().repeat(Math.min(count, 1000)));
      case "m": return (screen.style = styled(screen.style, parameters));
      case "r": return screen.setRegion(count - 1, (numbers[1] || screen.rows) - 1);
      case "s": return screen.save();
      case "u": return screen.restore();
      case "!p": return screen.softReset();
      case " q": return (screen.modes.shape = [null, "under", "bar"][(first - 1) >> 1]);
      case "?$p": return this.reply(`\x1b[?${first};${this.#modeState(`?${first}`)}$y`);
      case ">c": return this.reply("\x1b[>0;10;0c");
      case "t": return first === 18 && this.reply(`\x1b[8;${screen.rows};${screen.columns}t`);
      case "c": return this.reply("\x1b[?1;2c");
      case "n":
        return this.reply(first === 6 ? `\x1b[${screen.y + 1};${screen.column + 1}R` : "\x1b[0n");
    }
  }

  #setMode(mode, isOn) {
    const { screen } = this;
    if (ALTERNATE.includes(mode)) screen.useAlternate(isOn);
    else if (mode in MOUSE) screen.modes.mouse = isOn && MOUSE[mode];
    else if (mode in MODES) screen.modes[MODES[mode]] = isOn;
    if (mode === "?6") screen.address(0, 0);
  }

  // 0 is unknown, 1 on and 2 off.
  #modeState(mode) {
    return mode in MODES ? (this.screen.modes[MODES[mode]] ? 1 : 2) : 0;
  }

  // 0 erases from the cursor on, 1 up to it, and 2 all.
  #eraseLine(part) {
    const { y, x, column, columns } = this.screen;
    this.screen.erase(y, part === 0 ? x : 0, part === 1 ? column + 1 : columns);
  }

  #eraseScreen(part) {
    const { screen } = this;
    if (part === 3) return screen.clearScrollback();
    this.#eraseLine(part);
    for (let y = 0; y < screen.rows; y++) {
      if (y < screen.y ? part !== 0 : y > screen.y && part !== 1) screen.erase(y);
    }
  }
}

function styled(before, parameters) {
  let style = { ...before };
  const pending = parameters.split(";");
  while (pending.length) {
    const [code, ...details] = pending.shift().split(":").map(Number);
    const layer = code % 60 < 40 && code < 100 ? "color" : "background";
    if (code === 0) style = {};
    else if (code in STYLES_ON) style[STYLES_ON[code]] = details[0] !== 0;
    else if (code === 22) style.bold = style.faint = false;
    else if (code > 22 && code - 20 in STYLES_ON) style[STYLES_ON[code - 20]] = false;
    else if (code === 39 || code === 49) delete style[layer];
    else if (code >= 30 && code < 50 && code % 10 < 8) style[layer] = indexed(code % 10);
    else if (code >= 90 && code < 110 && code % 10 < 8) style[layer] = indexed((code % 10) + 8);
    else if ([38, 48, 58].includes(code)) {
      const given = details.length ? details : pending.splice(0, pending[0] === "5" ? 2 : 4);
      const [kind, ...values] = given.map(Number);
      if (code !== 58) style[layer] = kind === 5 ? indexed(values[0]) : `rgb(${values.slice(-3)})`;
    }
  }
  return Object.keys(style).length ? style : PLAIN;
}

// Sixteen named colours, a cube of 216, and 24 greys.
function indexed(index) {
  if (index < 16) return `var(--ansi-${index})`;
  const level = (step) => (step ? 55 + 40 * step : 0);
  const cube = [36, 6, 1].map((weight) => level(Math.floor((index - 16) / weight) % 6));
  return `rgb(${index < 232 ? cube : Array(3).fill(8 + 10 * (index - 232))})`;
}
