// Writes a pax archive as a Blob. Files are only referred to, so none is read into memory.

const BLOCK = 512;
const encoder = new TextEncoder();

const padding = (size) => new Uint8Array(-size & (BLOCK - 1));

// Each member is {path, mode, file}, and a folder has no file.
export function tar(members) {
  const parts = members.flatMap(({ path, mode, file }) => {
    const size = file?.size ?? 0;
    const records = encoder.encode(record("path", path) + record("size", size));
    const extension = [header("x", 0o644, records.length), records, padding(records.length)];
    return [...extension, header(file ? "0" : "5", mode, 0), file ?? "", padding(size)];
  });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}

// A record starts with its own length, which counts those digits too.
function record(key, value) {
  const text = ` ${key}=${value}\n`;
  const { length } = encoder.encode(text);
  return length + String(length + String(length).length).length + text;
}

function header(type, mode, size) {
  const block = new Uint8Array(BLOCK);
  const put = (offset, text) => block.set(encoder.encode(text), offset);
  const octal = (number, digits) => number.toString(8).padStart(digits, "0");
  put(0, "member");
  put(100, octal(mode, 7));
  put(124, octal(size, 11));
  put(136, octal(Math.ceil(Date.now() / 1000), 11));
  put(148, " ".repeat(8));
  put(156, type);
  put(257, "ustar\x0000");
  put(
    148,
    `${octal(
      block.reduce((sum, byte) => sum + byte, 0),
      6,
    )}\0`,
  );
  return block;
}
