// A run (one module or one cell), the calls and timers that it waits for, and how it ends.

const MOST_PENDING = 10_000;
const MOST_PENDING_BYTES = 128 << 20;

const then = (promise, ...handlers) => Promise.prototype.then.call(promise, ...handlers);

let host;
let run = null;

const send = (message) => host("send", JSON.stringify(message));

// `finish(outcome, run)` gives the fields of the run's last message.
function begin({ seed, waitsForTimers, print, finish }) {
  seedRandom(seed);
  run = {
    waitsForTimers,
    print,
    finish,
    outcome: null, // {value} or {error}, once the code has settled.
    nextId: 1,
    calls: new Map(),
    pendingBytes: 0,
    timers: new Map(),
    unawaited: new Set(),
    notes: [],
  };
}

function settle(promise) {
  then(promise, (value) => (run.outcome ??= { value }), fail);
}

function fail(error) {
  if (!run.outcome || "value" in run.outcome) run.outcome = { error };
}

// `await` calls `then` on a subclass of Promise, which is how a forgotten one is noticed.
class Call extends Promise {
  static get [Symbol.species]() {
    return Promise;
  }
  then(...handlers) {
    run.unawaited.delete(this);
    return super.then(...handlers);
  }
}

// `label` is the call as the code would write it, and `convert` shapes the answer.
function callHost(label, target, values, convert = (answer) => answer) {
  const stack = new Error().stack;
  let packed;
  try {
    packed = values.map((value) => pack(value));
  } catch (error) {
    if (!(error instanceof Uncopyable)) throw error;
    throw new TypeError(`an argument of ${label} cannot be copied: ${error.message}`);
  }
  const id = run.nextId++;
  const text = JSON.stringify({ op: "call", id, target, arguments: packed });
  if (run.calls.size >= MOST_PENDING || run.pendingBytes + text.length > MOST_PENDING_BYTES) {
    throw new RangeError(`too many calls are unfinished: await some before calling ${label}`);
  }
  const pending = { label, stack, convert, size: text.length };
  pending.promise = new Call((resolve, reject) => Object.assign(pending, { resolve, reject }));
  Object.defineProperty(pending.promise, "call", { value: pending });
  run.calls.set(id, pending);
  run.pendingBytes += text.length;
  run.unawaited.add(pending.promise);
  host("send", text);
  return pending.promise;
}

function callHostNow(target, values) {
  const question = { op: "ask", target, arguments: values.map((value) => pack(value)) };
  const answer = unpack(host("ask", JSON.stringify(question)));
  if (answer.error) throw hostError(answer.error, new Error().stack);
  return answer.value;
}

function hostError({ name, message, ...details }, stack) {
  const error = Object.assign(name === "TypeError" ? new TypeError(message) : new Error(message), details);
  Object.defineProperty(error, "name", { value: name, writable: true, configurable: true });
  error.stack = stack;
  return error;
}

function answer({ id, value, error }) {
  const timer = run.timers.get(id);
  if (timer) return timer.fire();
  const pending = run.calls.get(id);
  if (!pending) return; // A timer that was cleared too late.
  run.calls.delete(id);
  run.pendingBytes -= pending.size;
  try {
    if (error) throw hostError(error, pending.stack);
    pending.resolve(pending.convert(value));
  } catch (thrown) {
    pending.reject((pending.failure = thrown));
  }
}

function startTimer(repeats, callback, delay, values) {
  if (typeof callback !== "function") throw new TypeError("a timer's callback must be a function");
  if (run.timers.size >= MOST_PENDING) throw new RangeError("too many timers are waiting");
  const id = run.nextId++;
  const wait = () => send({ op: "timer", id, delay: Math.min(Number(delay) || 0, 2 ** 31) });
  const fire = () => {
    if (repeats) wait();
    else run.timers.delete(id);
    try {
      const result = callback(...values);
      if (result instanceof Promise) then(result, undefined, fail);
    } catch (error) {
      fail(error);
    }
  };
  run.timers.set(id, { fire });
  wait();
  return id;
}

function clearTimer(id) {
  if (run.timers.delete(id)) send({ op: "clear", id });
}

function describeError(error) {
  // The engine throws null when it has no memory left to make an error from.
  if (error === null) return { name: "Error", message: "out of memory, or null was thrown", stack: "" };
  if (!(error instanceof Error)) {
    return { name: "Error", message: shorten(format(error), 20_000), stack: "" };
  }
  const message = shorten(String(error.message), 20_000);
  return { name: String(error.name), message, stack: shorten(userFrames(error.stack), 20_000) };
}

entries.connect = (given) => ((host = given), "");
entries.where = () => userFrames(new Error().stack);
entries.fail = (error) => (fail(error), "");

// Gives the script that the worker is to evaluate, if there is one.
entries.input = (text) => {
  const input = unpack(text);
  if (input.answers) input.answers.forEach(answer);
  const start = { cell: startCell, module: startModule, grants: startGrants }[input.start];
  return JSON.stringify(start?.(input) ?? null);
};

// Says whether the run has ended, now that nothing is ready to run.
entries.pause = () => {
  const failed = run.outcome && "error" in run.outcome;
  const timersCount = run.timers.size && (run.waitsForTimers || !run.outcome);
  if (!failed && (run.calls.size || timersCount)) return "{}";
  run.outcome ??= { error: new Error("the code awaits a promise that nothing will ever settle") };
  const end = JSON.stringify({ end: run.finish(run.outcome) });
  run = null;
  return end;
};
