// The globals that code expects and the engine lacks, and those that must behave alike in a replay.

function define(name, value) {
  Reflect.defineProperty(globalThis, name, { value, writable: true, configurable: true });
}

// Small Fast Counting (sfc32), seeded by the host at the start of each run.
let [randomA, randomB, randomC, randomD] = [0, 0, 0, 0];

function seedRandom(seed) {
  [randomA, randomB, randomC, randomD] = seed;
}

function randomWord() {
  const word = (randomA + randomB + randomD) | 0;
  randomD = (randomD + 1) | 0;
  randomA = randomB ^ (randomB >>> 9);
  randomB = (randomC + (randomC << 3)) | 0;
  randomC = (((randomC << 21) | (randomC >>> 11)) + word) | 0;
  return word >>> 0;
}

Math.random = () => ((randomWord() >>> 5) * 2 ** 26 + (randomWord() >>> 6)) / 2 ** 53;

define("crypto", {
  randomUUID: () =>
    "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, (letter) =>
      (letter === "x" ? randomWord() & 15 : (randomWord() & 3) | 8).toString(16)),
});

// What they show depends on when garbage is collected, which differs between engines.
delete globalThis.WeakRef;
delete globalThis.FinalizationRegistry;

const logTo = (stream) => (...values) => void run.print(stream, `${format(...values)}\n`);
const [logOut, logError] = [logTo("stdout"), logTo("stderr")];

define("console", {
  log: logOut,
  info: logOut,
  debug: logOut,
  dir: (value) => logOut(inspect(value)),
  table: (value) => logOut(value),
  warn: logError,
  error: logError,
  trace: logError,
  assert: (holds, ...values) => void (holds || logError("Assertion failed", ...values)),
});

define("setTimeout", (callback, delay, ...values) => startTimer(false, callback, delay, values));
define("setInterval", (callback, delay, ...values) => startTimer(true, callback, delay, values));
define("clearTimeout", clearTimer);
define("clearInterval", clearTimer);

const isUtf8 = (encoding) => /^utf-?8$/i.test(encoding);

function transcode(direction, text, encoding, errors) {
  const name = { binary: "latin1", utf16le: "utf-16le", ucs2: "utf-16le" }[encoding] ?? encoding;
  const result = JSON.parse(host("codec", JSON.stringify([direction, text, String(name), errors])));
  if (result === null) throw new TypeError(`cannot ${direction} the data as ${encoding}`);
  return result;
}

function encodeText(text, encoding = "utf8") {
  if (encoding === "hex") return Uint8Array.fromHex(text);
  if (encoding === "base64" || encoding === "base64url") {
    return Uint8Array.fromBase64(text.replaceAll("-", "+").replaceAll("_", "/"));
  }
  return Uint8Array.fromBase64(transcode("encode", text.toWellFormed(), encoding, "strict"));
}

function decodeText(bytes, encoding = "utf8", errors = "replace") {
  if (encoding === "hex") return bytes.toHex();
  if (encoding === "base64") return bytes.toBase64();
  if (encoding === "base64url") return bytes.toBase64({ alphabet: encoding, omitPadding: true });
  return transcode("decode", bytes.toBase64(), encoding, errors);
}

class Buffer extends Uint8Array {
  static from(value, encoding) {
    return new Buffer(typeof value === "string" ? encodeText(value, encoding).buffer : value);
  }
  static alloc(size) {
    return new Buffer(size);
  }
  static isBuffer(value) {
    return value instanceof Buffer;
  }
  static byteLength(value, encoding) {
    return Buffer.from(value, encoding).length;
  }
  static concat(parts) {
    const whole = new Buffer(parts.reduce((size, part) => size + part.length, 0));
    parts.reduce((offset, part) => (whole.set(part, offset), offset + part.length), 0);
    return whole;
  }
  equals(other) {
    return this.length === other.length && this.every((byte, index) => byte === other[index]);
  }
  toString(encoding, start, end) {
    return decodeText(this.subarray(start, end), encoding);
  }
}

const asBuffer = (bytes) => new Buffer(bytes.buffer, bytes.byteOffset, bytes.length);

class TextEncoder {
  encoding = "utf-8";
  encode(text = "") {
    return encodeText(String(text));
  }
}

class TextDecoder {
  constructor(encoding = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    Object.assign(this, { encoding, fatal, ignoreBOM });
  }
  decode(data = new Uint8Array(), { stream = false } = {}) {
    if (stream) throw new TypeError("TextDecoder cannot stream here: decode the whole at once");
    const text = decodeText(bytesOf(data), this.encoding, this.fatal ? "strict" : "replace");
    return this.ignoreBOM ? text : text.replace(/^\ufeff/, "");
  }
}

function structuredClone(value, copies = new Map()) {
  if (typeof value === "function" || typeof value === "symbol" || value instanceof Promise) {
    throw new TypeError(`${inspect(value)} cannot be cloned`);
  }
  if (typeof value !== "object" || value === null) return value;
  if (copies.has(value)) return copies.get(value);
  const clone = (item) => structuredClone(item, copies);
  const keep = (copy) => (copies.set(value, copy), copy);
  if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) return keep(value.slice(0));
  if (value instanceof Date || value instanceof RegExp) return keep(new value.constructor(value));
  if (value instanceof Error) return keep(new Error(value.message));
  if (value instanceof Map || value instanceof Set) {
    const copy = keep(value instanceof Map ? new Map() : new Set());
    value.forEach((item, key) => (copy.set ? copy.set(clone(key), clone(item)) : copy.add(clone(item))));
    return copy;
  }
  const copy = keep(Array.isArray(value) ? new Array(value.length) : {});
  for (const [key, item] of Object.entries(value)) copy[key] = clone(item);
  return copy;
}

define("Buffer", Buffer);
define("TextEncoder", TextEncoder);
define("TextDecoder", TextDecoder);
define("structuredClone", (value) => structuredClone(value));
