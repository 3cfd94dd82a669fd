// Values as text, for logs and results.
//
// The runtime's files are joined into one function, so they share a scope that user code cannot
// see. It keeps its own references to the globals that user code is apt to declare again.

const {
  Array, ArrayBuffer, BigInt, Date, Error, Map, Math, Number, Object, Promise, RangeError,
  Reflect, RegExp, Set, String, Symbol, TypeError, Uint8Array,
} = globalThis;
const JSON = { parse: globalThis.JSON.parse, stringify: globalThis.JSON.stringify };

// The functions that the worker calls, by name. Each returns a string.
const entries = {};

const IDENTIFIER = /^[A-Za-z_$][\w$]*$/;
const ONE_LINE = 100;

function userFrames(stack) {
  const own = /\(runtime\):\d+:\d+\)?$|\(native\)$/;
  return String(stack ?? "").split("\n").filter((line) => line && !own.test(line)).join("\n");
}

function shorten(text, limit) {
  if (text.length <= limit) return text;
  return `${text.slice(0, limit).toWellFormed()}… (${text.length - limit} more characters)`;
}

// It stops descending once it has made about `budget` characters, however large the value is.
function inspect(root, budget = 20_000) {
  const ancestors = [];

  function show(value) {
    if (typeof value === "string") {
      const text = JSON.stringify(shorten(value, Math.max(budget, 40)));
      budget -= text.length;
      return text;
    }
    budget -= 6;
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function") return `[Function: ${value.name || "anonymous"}]`;
    if (typeof value !== "object" || value === null) {
      return Object.is(value, -0) ? "-0" : String(value);
    }
    if (value instanceof Error) return `${value.name}: ${value.message}`;
    if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
    if (value instanceof RegExp) return String(value);
    if (value instanceof Promise) return "[Promise]";
    if (ancestors.includes(value)) return "[Circular]";
    if (ancestors.length >= 10) return Array.isArray(value) ? "[Array]" : "[Object]";
    ancestors.push(value);
    const text = showContainer(value);
    ancestors.pop();
    return text;
  }

  function showContainer(value) {
    const kind = Object.getPrototypeOf(value)?.constructor?.name;
    if (Array.isArray(value)) return list("[", value, value.length, show, "]");
    if (value instanceof Set) return list(`${kind}(${value.size}) {`, value, value.size, show, "}");
    if (value instanceof Map) {
      const pair = ([key, item]) => `${show(key)} => ${show(item)}`;
      return list(`${kind}(${value.size}) {`, value, value.size, pair, "}");
    }
    if (ArrayBuffer.isView(value) && "length" in value) {
      return list(`${kind}(${value.length}) [`, value, value.length, show, "]");
    }
    const keys = Object.keys(value);
    const property = (key) => {
      const found = Object.getOwnPropertyDescriptor(value, key);
      const name = IDENTIFIER.test(key) ? key : JSON.stringify(key);
      budget -= name.length;
      return `${name}: ${found.get ? "[Getter]" : show(found.value)}`;
    };
    return list(kind && kind !== "Object" ? `${kind} {` : "{", keys, keys.length, property, "}");
  }

  function list(open, items, count, showItem, close) {
    const parts = [];
    for (const item of items) {
      if (budget <= 0) break;
      parts.push(showItem(item));
    }
    if (parts.length < count) parts.push(`… ${count - parts.length} more`);
    if (!parts.length) return open + close;
    const line = parts.join(", ");
    const flat = parts.every((part) => part.length < 24 && !part.includes("\n"));
    if (flat || (line.length <= ONE_LINE && !line.includes("\n"))) {
      return `${open} ${line} ${close}`;
    }
    return `${open}\n  ${parts.join(",\n").replaceAll("\n", "\n  ")}\n${close}`;
  }

  try {
    return show(root);
  } catch {
    return "[a value that cannot be shown]";
  }
}

// What console.log prints for its arguments.
function format(...values) {
  const plain = (value) => (typeof value === "string" ? value : inspect(value));
  if (typeof values[0] === "string" && values.length > 1) {
    const first = values.shift().replace(/%([sdifjoOc%])/g, (whole, letter) => {
      if (letter === "%") return "%";
      if (!values.length) return whole;
      const value = values.shift();
      if (letter === "c") return "";
      if (letter === "j") return JSON.stringify(value);
      if (letter === "i") return String(Math.trunc(Number(value)));
      return "df".includes(letter) ? String(Number(value)) : plain(value);
    });
    values.unshift(first);
  }
  return values.map(plain).join(" ");
}
