// Values as JSON, the same way as values.py. What JSON lacks is written as {"\0": [kind, text]}.

const TAG = "\0";
const DEEPEST = 100;
const LARGEST_VALUE = 48 << 20;

class Uncopyable extends TypeError {}

function bytesOf(value) {
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) {
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  }
  return null;
}

// Throws Uncopyable if the JSON would lose something, or take more than about `limit` bytes.
function pack(root, limit = LARGEST_VALUE) {
  const ancestors = [];
  let room = limit;

  function spend(size) {
    if ((room -= size) < 0) throw new Uncopyable(`it is larger than ${limit >> 20} MiB`);
  }

  function copy(value) {
    spend(typeof value === "string" ? value.length + 3 : 6);
    switch (typeof value) {
      case "undefined":
        return null;
      case "number":
        return Number.isFinite(value) ? value : { [TAG]: ["float", String(value)] };
      case "bigint":
        return { [TAG]: ["int", value.toString(16)] };
      case "function":
      case "symbol":
        throw new Uncopyable(`it holds a ${typeof value}`);
      case "object":
        if (value === null) return null;
        if (ancestors.includes(value)) throw new Uncopyable("it holds itself");
        if (ancestors.length >= DEEPEST) throw new Uncopyable("it is nested too deeply");
        ancestors.push(value);
        value = copyObject(value);
        ancestors.pop();
    }
    return value;
  }

  function copyObject(value) {
    if (value instanceof Uint8Array || value instanceof ArrayBuffer) {
      spend((value.byteLength * 4) / 3);
      return { [TAG]: ["bytes", bytesOf(value).toBase64()] };
    }
    if (typeof value.toJSON === "function") return copy(value.toJSON());
    if (Array.isArray(value) || value instanceof Set || ArrayBuffer.isView(value)) {
      return Array.from(value, copy);
    }
    if (value instanceof Promise) throw new Uncopyable("it holds a promise: await it first");
    const kind = Object.prototype.toString.call(value).slice(8, -1);
    if (!["Object", "Map", "Module"].includes(kind)) throw new Uncopyable(`it holds a ${kind}`);
    const result = Object.create(null);
    for (const [key, item] of value instanceof Map ? value : Object.entries(value)) {
      if (typeof key !== "string" || key === TAG) throw new Uncopyable("a key is not plain text");
      spend(key.length);
      if (item !== undefined) result[key] = copy(item);
    }
    return result;
  }

  return copy(root);
}

function packOrText(value, limit) {
  try {
    return pack(value, limit);
  } catch {
    return typeof value === "string" ? shorten(value, 20_000) : inspect(value);
  }
}

function unpack(text) {
  if (!text.includes('"\\u0000"')) return JSON.parse(text);
  return JSON.parse(text, (_, value) => {
    if (!value?.[TAG]) return value;
    const [kind, body] = value[TAG];
    if (kind === "bytes") return asBuffer(Uint8Array.fromBase64(body));
    if (kind === "float") return Number(body);
    return body[0] === "-" ? -BigInt(`0x${body.slice(1)}`) : BigInt(`0x${body}`);
  });
}
