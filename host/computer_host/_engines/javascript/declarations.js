// Lets a cell declare a name again, by turning its top-level declarations into `var`.
//
// The engine's own parser says what is at the top level: a keyword is, if the code since the last
// such place parses with a declaration after it. Every line keeps its number.

const AsyncFunction = (async () => {}).constructor;

const DECLARATION =
  /(?<![\w$.])(?:(const|let)(?=\s+[\p{ID_Start}_$]|\s*[[{])|class\s+([\p{ID_Continue}$]+))|(?<=^|;[ \t]*)([A-Za-z_$][\w$]*)(?=\s*=[^=>])/gmu;
const BARE_NAMES = /^\s+[\w$]+(?:\s*,\s*[\w$]+)*(?=[ \t]*(?:;|\r?\n(?!\s*[=,])|$))/;

// Parsing is costly, so in a long statement it is tried only where brackets seem to be balanced.
const LONG_STATEMENT = 500;
const TOKEN =
  /\/\/.*|\/\*[^]*?\*\/|"(?:\\[^]|[^"\\\n])*"|'(?:\\[^]|[^'\\\n])*'|`(?:\\[^]|[^`\\])*`|(?:[=(,:[!&|?;]|=>|return)\s*\/(?![*/])(?:\\.|\[(?:\\.|[^\]\\\n])*\]|[^/\\\n])+\/|[()[\]{}]/g;

// Gives a test, for places in rising order, of whether one seems to be outside every bracket.
function roughlyAtTop(code, start) {
  const tokens = new RegExp(TOKEN);
  tokens.lastIndex = start;
  let token = tokens.exec(code);
  let depth = 0;
  return (place) => {
    for (; token && token.index < place; token = tokens.exec(code)) {
      if (token.index + token[0].length > place) return false;
      if ("([{".includes(token[0][0])) depth += 1;
      if (")]}".includes(token[0][0])) depth -= 1;
    }
    return depth <= 0;
  };
}

function isComplete(code) {
  try {
    // The line break fails the test inside a line comment.
    AsyncFunction(`${code} const __probe = {\n};`);
    return true;
  } catch {
    return false;
  }
}

function classEnd(code, start) {
  const atTop = roughlyAtTop(code, start);
  for (let end = code.indexOf("}", start) + 1; end; end = code.indexOf("}", end) + 1) {
    if (end - start > LONG_STATEMENT && !atTop(end)) continue;
    if (isComplete(code.slice(start, end))) return end;
  }
  return 0;
}

function redeclarable(code) {
  let result = "";
  let copied = 0; // `result` stands for the code up to here.
  let statement = 0; // The last place known to be at the top level.
  let atTop = null;
  for (const match of code.matchAll(DECLARATION)) {
    const [, keyword, className, assigned] = match;
    if (match.index < copied) continue;
    if (match.index - statement > LONG_STATEMENT) {
      atTop ??= roughlyAtTop(code, statement);
      if (!atTop(match.index)) continue;
    }
    if (!isComplete(code.slice(statement, match.index))) continue;
    statement = match.index;
    atTop = null;
    result += code.slice(copied, statement);
    copied = statement;
    if (assigned) {
      // Cells run in strict mode, where `x = 1` needs a variable to be there.
      if (!(assigned in globalThis)) globalThis[assigned] = undefined;
    } else if (keyword) {
      copied += keyword.length;
      const bare = keyword === "let" ? (BARE_NAMES.exec(code.slice(copied))?.[0] ?? "") : "";
      result += "var".padEnd(keyword.length) + bare.replace(/[\w$]+/g, "$& = void 0");
      copied += bare.length;
    } else {
      copied = classEnd(code, statement) || statement;
      if (copied > statement) result += `var ${className} = ${code.slice(statement, copied)};`;
    }
  }
  return result + code.slice(copied);
}

// `{a: 1, b: 2}` alone is meant as a value, though the grammar takes it for a block.
function asExpression(code) {
  const wrapped = `(${code}\n);`;
  return /^\s*\{[^]*\}\s*$/.test(code) && isComplete(wrapped) ? wrapped : null;
}
