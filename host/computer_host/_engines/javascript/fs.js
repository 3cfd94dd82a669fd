// Node's file functions, over the host's file operations.

const path = {
  sep: "/",
  delimiter: ":",
  isAbsolute: (name) => name.startsWith("/"),
  normalize(name) {
    const parts = [];
    const absolute = path.isAbsolute(name);
    for (const part of name.split("/")) {
      if (part === ".." && parts.length && parts.at(-1) !== "..") parts.pop();
      else if (part && part !== "." && !(part === ".." && absolute)) parts.push(part);
    }
    const joined = (absolute ? "/" : "") + parts.join("/") || ".";
    return name.endsWith("/") && joined !== "/" ? `${joined}/` : joined;
  },
  join: (...names) => path.normalize(names.filter(Boolean).join("/")),
  resolve(...names) {
    const whole = names.reduce((base, name) => (path.isAbsolute(name) ? name : `${base}/${name}`), cwd);
    return path.normalize(whole).replace(/(.)\/$/, "$1");
  },
  relative(from, to) {
    const [a, b] = [from, to].map((name) => path.resolve(name).split("/").filter(Boolean));
    while (a.length && a[0] === b[0]) a.shift(), b.shift();
    return [...a.map(() => ".."), ...b].join("/");
  },
  dirname: (name) => name.replace(/\/*[^/]*\/*$/, "") || (path.isAbsolute(name) ? "/" : "."),
  basename(name, suffix) {
    const base = /([^/]*)\/*$/.exec(name)[1];
    return suffix && base !== suffix && base.endsWith(suffix) ? base.slice(0, -suffix.length) : base;
  },
  extname: (name) => /.(\.[^.]*)$/.exec(path.basename(name))?.[1] ?? "",
  parse(name) {
    const [base, ext] = [path.basename(name), path.extname(name)];
    const dir = name.includes("/") ? path.dirname(name) : "";
    return { root: path.isAbsolute(name) ? "/" : "", dir, base, ext, name: path.basename(base, ext) };
  },
};

let cwd = "/workspace";

class Entry {
  #kind;
  constructor(kind, fields) {
    this.#kind = kind;
    Object.assign(this, fields);
  }
  isFile() {
    return this.#kind === "file";
  }
  isDirectory() {
    return this.#kind === "directory";
  }
  isSymbolicLink() {
    return this.#kind === "symlink";
  }
}

function stats([, kind, size, mode, microseconds]) {
  mode |= { file: 0o100000, directory: 0o040000, symlink: 0o120000 }[kind];
  const mtimeMs = microseconds / 1000;
  return new Entry(kind, { size, mode, mtimeMs, mtime: new Date(mtimeMs) });
}

// Not normalised, because `link/..` is for the host to follow.
function at(name) {
  if (typeof name !== "string") throw new TypeError(`a path must be a string, not ${inspect(name)}`);
  return !name || path.isAbsolute(name) ? name : `${cwd}/${name}`;
}

const optionsOf = (given) => (typeof given === "string" ? { encoding: given } : (given ?? {}));

function write(name, data, given, usualFlag) {
  const { encoding = "utf8", flag = usualFlag, mode } = optionsOf(given);
  if (typeof data === "string") {
    data = isUtf8(encoding) ? data.toWellFormed() : encodeText(data, encoding);
  } else if (!(data = bytesOf(data))) {
    throw new TypeError("the data to write must be a string or bytes");
  }
  if (flag === "a" || flag === "a+") return ["append", [at(name), data]];
  if (flag === "w" || flag === "w+") return ["write", [at(name), data, mode]];
  throw new TypeError(`the flag ${inspect(flag)} is not supported: use "w" or "a"`);
}

// Each gives an operation, its arguments, and how to shape its answer.
const FILE_FUNCTIONS = {
  readFile(name, given) {
    const { encoding } = optionsOf(given);
    if (encoding && isUtf8(encoding)) return ["read_text", [at(name)], (text) => text];
    return ["read", [at(name)], (data) => (encoding ? decodeText(data, encoding, "strict") : data)];
  },
  writeFile: (name, data, given) => write(name, data, given, "w"),
  appendFile: (name, data, given) => write(name, data, given, "a"),
  readdir(name, given) {
    const { recursive = false, withFileTypes = false } = optionsOf(given);
    const typed = ([inner, kind]) => {
      const parentPath = path.dirname(path.join(name, inner));
      return new Entry(kind, { name: path.basename(inner), parentPath });
    };
    const shape = (found) => found.map(withFileTypes ? typed : ([inner]) => inner);
    return ["entries", [at(name), recursive], shape];
  },
  mkdir: (name, { recursive = false } = {}) => ["mkdir", [at(name), recursive, recursive]],
  rm: (name, { recursive = false, force = false } = {}) => ["remove", [at(name), recursive, force]],
  unlink: (name) => ["remove", [at(name)]],
  rmdir: (name) => ["rmdir", [at(name)]],
  rename: (from, to) => ["rename", [at(from), at(to)]],
  copyFile: (from, to) => ["copy_file", [at(from), at(to)]],
  cp: (from, to, { recursive } = {}) => [recursive ? "copy" : "copy_file", [at(from), at(to)]],
  stat: (name) => ["stat", [at(name), true], stats],
  lstat: (name) => ["stat", [at(name), false], stats],
  access: (name) => ["stat", [at(name), true]],
  exists: (name) => ["exists", [at(name)], (found) => found],
  realpath: (name) => ["stat", [at(name), true], (found) => found[5]],
  symlink: (target, name) => ["symlink", [target, at(name)]],
  readlink: (name) => ["readlink", [at(name)], (target) => target],
  chmod: (name, mode) => ["chmod", [at(name), typeof mode === "string" ? parseInt(mode, 8) : mode]],
};

// `perform(name, operation, arguments, shape)` does the work.
function fileFunctions(perform, suffix = "") {
  const functions = {};
  for (const [name, plan] of Object.entries(FILE_FUNCTIONS)) {
    functions[name + suffix] = (...given) => {
      const [operation, values, shape = () => undefined] = plan(...given);
      return perform(name, operation, values, shape);
    };
  }
  return functions;
}

function filePromises(grant) {
  return fileFunctions((name, operation, values, shape) =>
    callHost(`${grant}.${name}(…)`, [grant, operation], values, shape));
}
