// A REPL's cells, and the grants, `help` and `emit` that they see.

const LARGEST_RESULT = 1 << 20;
const MOST_EMITS = 1000;
const MOST_EMITTED = 8 << 20;
const MOST_LOGS = 10_000;
const MOST_LOGGED = 1 << 20;

const granted = new Map(); // What each grant was last made from.
let helpTexts = {};

function makeGrant(target, { kind, value, members }) {
  if (kind === "data") return value;
  if (kind === "function") return (...values) => callHost(`${target.join(".")}(…)`, target, values);
  if (kind === "files") {
    const files = filePromises(target.join("."));
    const read_text = (name) => files.readFile(name, "utf8");
    const { readFile, writeFile, readdir } = files;
    const likePython = { read_bytes: readFile, write_bytes: writeFile, write_text: writeFile };
    return { ...files, ...likePython, read_text, listdir: readdir, remove: files.rm };
  }
  const made = Object.entries(members).map(([name, each]) => [name, makeGrant([...target, name], each)]);
  return Object.fromEntries(made);
}

// A revoked grant loses its data. Its functions stay, so that a call hears why it fails.
function withoutData(grant) {
  if (grant.kind !== "object") return grant;
  const kept = Object.entries(grant.members).filter(([, each]) => each.kind !== "data");
  return { ...grant, members: Object.fromEntries(kept.map(([name, each]) => [name, withoutData(each)])) };
}

function startGrants({ grants, help, digests }) {
  for (const [name, { grant, made }] of granted) {
    if (Object.hasOwn(grants, name)) continue;
    granted.delete(name);
    if (globalThis[name] !== made) continue; // A cell has taken the name for its own use.
    if (grant.kind !== "data") define(name, makeGrant([name], withoutData(grant)));
    else if (!Reflect.deleteProperty(globalThis, name)) globalThis[name] = undefined;
  }
  for (const [name, grant] of Object.entries(grants)) {
    if (granted.get(name)?.digest === digests[name]) continue;
    const made = makeGrant([name], grant);
    granted.set(name, { grant, made, digest: digests[name] });
    Reflect.set(globalThis, name, made);
  }
  helpTexts = help;
  define("help", showHelp);
  define("emit", emit);
  begin({ seed: [0, 0, 0, 0], finish: () => ({}) });
  run.outcome = { value: undefined };
}

function showHelp(topic) {
  if (topic === undefined) return Object.values(helpTexts).join("\n\n") || "There are no grants.";
  for (const [name, { made }] of granted) if (topic === name || topic === made) return helpTexts[name];
  const names = [...granted.keys()].join(", ") || "none";
  throw new Error(`there is no such grant; the grants are: ${names}`);
}

function emit(value) {
  const text = JSON.stringify({ op: "emit", value: packOrText(value, LARGEST_RESULT) });
  if (run.emits >= MOST_EMITS || run.emitted + text.length > MOST_EMITTED) {
    const cap = `${MOST_EMITS} values and ${MOST_EMITTED >> 20} MiB`;
    throw new RangeError(`a cell may emit at most ${cap}; the ${run.emits} before this one are kept`);
  }
  run.emits += 1;
  run.emitted += text.length;
  host("send", text);
}

function logInCell(_, line) {
  const room = MOST_LOGGED - run.logged;
  if (run.logs >= MOST_LOGS || room <= 0) return void (run.dropped += 1);
  run.logs += 1;
  run.logged += line.length;
  send({ op: "log", text: shorten(line.slice(0, -1), room) });
}

function startCell({ code, number, seed }) {
  begin({ seed, waitsForTimers: false, print: logInCell, finish: finishCell });
  Object.assign(run, { emits: 0, emitted: 0, logs: 0, logged: 0, dropped: 0 });
  run.imports = /^\s*import\b|\brequire\(/m.test(code);
  // The engine takes source as a C string. In a string or a pattern, this spelling means the same.
  code = code.replace(/^\ufeff/, "").toWellFormed().replaceAll("\0", "\\x00");
  return { code: asExpression(code) ?? redeclarable(code), name: `cell-${number}` };
}

entries.follow = (evaluated) => {
  // The value is waited for in a way that does not count as awaiting it.
  const unwrap = ({ value }) =>
    value instanceof Promise ? then(value, undefined, undefined) : value;
  settle(then(evaluated, unwrap));
  return "";
};

function finishCell(outcome) {
  const notes = [...new Set(run.notes)];
  const forgotten = new Map([...run.unawaited].map(({ call }) => [call.label, call]));
  for (const [label, { failure }] of forgotten) {
    const fate = failure ? ` It failed: ${describeError(failure).message}` : "";
    notes.push(`${label} was not awaited. Calls are asynchronous: write \`await ${label}\`.${fate}`);
  }
  if (run.dropped) notes.push(`${run.dropped} more log lines were dropped: the cell logged too much.`);
  if ("error" in outcome) {
    if (run.imports && !notes.includes(NO_IMPORTS)) notes.push(NO_IMPORTS);
    return { error: describeError(outcome.error), notes };
  }
  const { value } = outcome;
  const text = value === undefined ? "" : typeof value === "string" ? shorten(value, 100_000) : inspect(value);
  const end = { value: packOrText(value, LARGEST_RESULT), text, notes };
  if (run.calls.size) return { error: describeError(new Error("a getter or toJSON made a call")) };
  if (run.timers.size) notes.push("Timers were cancelled when the cell ended: await them to let them run.");
  return end;
}
