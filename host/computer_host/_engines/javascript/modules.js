// A command that is an ES module: its imports, its `process`, and its default export.

const BUILTINS = Symbol.for("computer.builtins");

// `main();` as the last line would lose its errors: the engine reports no unhandled rejections.
const LAST_CALL = /^(?=[\w$]+\(\);?\s*$(?![^]))/m;

const NO_IMPORTS = "A cell cannot import modules. help() lists what it can use.";

let modules = null; // Set while a module runs. A cell can import nothing.

function builtins(process) {
  const promises = filePromises("fs");
  const constants = { F_OK: 0, X_OK: 1, W_OK: 2, R_OK: 4 };
  const now = (_, operation, values, shape) => shape(callHostNow(["fs", operation], values));
  return {
    "fs/promises": { ...promises, constants },
    fs: { ...fileFunctions(now, "Sync"), promises, constants },
    path,
    process,
    buffer: { Buffer },
    crypto: globalThis.crypto,
    util: { format, inspect: (value) => inspect(value), TextDecoder, TextEncoder },
  };
}

function makeProcess({ argv, env }) {
  const output = (stream) => ({
    write(data) {
      send({ op: "print", stream, data: pack(bytesOf(data) ?? String(data).toWellFormed()) });
      return true;
    },
  });
  let encoding;
  const stdin = {
    setEncoding: (given) => ((encoding = given), stdin),
    async *[Symbol.asyncIterator]() {
      const data = await callHost("process.stdin", ["process", "stdin"], []);
      if (data.length) yield encoding ? data.toString(encoding) : data;
    },
  };
  return {
    argv,
    env,
    stdin,
    stdout: output("stdout"),
    stderr: output("stderr"),
    exitCode: undefined,
    cwd: () => cwd,
    exit: (code) => callHostNow(["process", "exit"], [Number(code ?? modules.process.exitCode) | 0]),
  };
}

function startModule(input) {
  const process = makeProcess(input);
  cwd = input.cwd;
  const main = at(input.argv[1]);
  modules = { process, main, code: input.code, builtins: builtins(process), problem: null };
  define("process", process);
  define(BUILTINS, modules.builtins);
  begin({
    seed: input.seed,
    waitsForTimers: true,
    print: (stream, text) => process[stream].write(text),
    finish: finishModule,
  });
  const load = async () => {
    const exported = (await import(main)).default;
    return typeof exported === "function" ? exported(input.input) : exported;
  };
  settle(load());
}

function finishModule(outcome) {
  const lost = [...run.unawaited].find((promise) => promise.call.failure);
  if ("value" in outcome && !lost) {
    return { value: packOrText(outcome.value), code: Number(modules.process.exitCode) | 0 };
  }
  const error = describeError("error" in outcome ? outcome.error : lost.call.failure);
  return { error, notes: modules.problem ? [modules.problem] : [] };
}

// An empty answer from either of these fails the import, and `problem` says why.
entries.resolve = (base, specifier) => {
  if (!modules) {
    run.notes.push(NO_IMPORTS);
    return "";
  }
  if (specifier === modules.main && modules.code !== null) return specifier;
  const builtin = specifier.replace(/^node:/, "");
  if (Object.hasOwn(modules.builtins, builtin)) return `node:${builtin}`;
  try {
    if (!/^\.{0,2}\//.test(specifier)) {
      const known = Object.keys(modules.builtins).map((name) => `node:${name}`).join(", ");
      throw new Error(`there are no packages here, only workspace files (./name.js) and ${known}`);
    }
    const name = path.isAbsolute(specifier) ? specifier : `${path.dirname(base)}/${specifier}`;
    const real = callHostNow(["fs", "stat"], [name, true])[5];
    if (specifier === modules.main) modules.main = real;
    return real;
  } catch (error) {
    modules.problem = `Cannot import ${specifier}: ${error.message}`;
    return "";
  }
};

entries.source = (name) => {
  if (name.startsWith("node:")) {
    const names = Object.keys(modules.builtins[name.slice(5)]).join(", ");
    const table = `globalThis[Symbol.for("${BUILTINS.description}")]`;
    return `const all = ${table}["${name.slice(5)}"]; export default all; export const {${names}} = all;`;
  }
  try {
    const isMain = name === modules.main;
    let text = (isMain ? modules.code : null) ?? callHostNow(["fs", "read_text"], [name]);
    text = text.replace(/^\ufeff/, "").toWellFormed();
    if (name.endsWith(".json")) return `export default JSON.parse(${JSON.stringify(text)});`;
    if (text.includes("import.meta")) {
      const meta = { url: `file://${name}`, filename: name, dirname: path.dirname(name) };
      text = `Object.assign(import.meta, ${JSON.stringify(meta)}); ${text.replace(/^#!/, "//")}`;
    }
    return `${isMain ? text.replace(LAST_CALL, "await ") : text}\n`;
  } catch (error) {
    modules.problem = `Cannot import ${name}: ${error.message}`;
    return "";
  }
};
