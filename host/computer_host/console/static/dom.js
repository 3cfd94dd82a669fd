// Building the page. Text only ever becomes text nodes.

import { refresh } from "./route.js";

export const $ = (id) => document.getElementById(id);

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

const present = (children) => children.flat(2).filter((child) => child || child === 0);

// `selector` is a tag and its classes, as in "span.badge.warn".
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

export const empty = (text) => h("p.empty", {}, text);

export const button = (label, action, selector = "button") =>
  h(selector, { type: "button", onclick: reporting(action) }, label);

// Leads from a detail to its list, on a page too narrow for both.
export const back = (action) =>
  Object.assign(button("‹", action, "button.back"), { ariaLabel: "Back" });

export const card = (title, facts, ...actions) =>
  h("header.card", {}, h("div", {}, h("h2", {}, title), h("small", {}, facts)), actions);

// An element whose children come when `load` has them.
export function later(load, selector = "div") {
  const element = h(selector, { ariaBusy: "true" }, h("p.note.loading", {}, "Loading…"));
  Promise.resolve()
    .then(load)
    .catch((error) => h("p.note.problem", {}, visible(error.message)))
    .then((children) => {
      element.replaceChildren(...present([children]));
      element.ariaBusy = null;
    });
  return element;
}

export function submitOnEnter(textarea) {
  textarea.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  };
}

// What is half typed outlives a reload and a change of branch. Returns a function that empties it.
export function keepDraft(textarea) {
  const key = `draft ${textarea.id}`;
  const save = () => sessionStorage.setItem(key, textarea.value);
  textarea.value = sessionStorage.getItem(key) ?? "";
  textarea.addEventListener("input", save);
  return () => {
    textarea.value = "";
    save();
  };
}

// Like `items.map(render)`, but an item with the same key as last time has the same element.
export function reusing(keyOf, render) {
  let known = new Map();
  return (items, ...context) => {
    const pairs = items.map((item) => {
      const key = JSON.stringify(keyOf(item, ...context));
      return [key, known.get(key) ?? render(item, ...context)];
    });
    known = new Map(pairs);
    return pairs.map(([, element]) => element);
  };
}

export function row(selected, onclick, ...children) {
  return h("button.row", { onclick, ariaCurrent: selected ? "true" : null }, ...children);
}

// Draws only when `data` has changed, so a refresh keeps selections, focus and scrolling.
const drawn = new WeakMap();
export function draw(element, data, children) {
  const key = JSON.stringify(data);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const { scrollTop } = element;
  // A child that is given again is not moved, which would lose its focus and a click that has begun.
  const wanted = present([children()]);
  const kept = new Set(wanted);
  for (const each of [...element.childNodes]) if (!kept.has(each)) each.remove();
  let next = element.firstChild;
  for (const each of wanted) {
    if (each === next) next = next.nextSibling;
    else if (next) next.before(each);
    else element.append(each);
  }
  element.scrollTop = scrollTop;
}

// Keeps a log at its end until the reader scrolls up, and again once they are back. Where it is
// after a change says nothing of that: resizing or hiding it moves the end too.
export function following(log) {
  let isFollowing = true;
  let [last, lastSize] = [0, ""];
  const size = () => `${log.clientWidth} ${log.clientHeight}`;
  const isAtEnd = () => log.scrollHeight - log.scrollTop - log.clientHeight < 4;
  const notice = () => {
    if (!log.clientHeight || size() !== lastSize) return;
    isFollowing = isAtEnd() || (isFollowing && log.scrollTop >= last);
    last = log.scrollTop;
  };
  const settle = () => {
    lastSize = size();
    if (!log.clientHeight) return;
    log.scrollTop = isFollowing ? log.scrollHeight : last;
    last = log.scrollTop;
  };
  log.addEventListener("scroll", notice);
  new ResizeObserver(settle).observe(log);
  return {
    change(action) {
      if (log.scrollTop !== last) notice(); // The event comes only with the next frame.
      action();
      if (log.clientHeight && size() === lastSize) last = log.scrollTop;
      settle();
    },
    toEnd() {
      isFollowing = true;
      settle();
    },
  };
}

export function notify(text, selector = "div.notice", seconds = 5) {
  const notice = h(selector, { onclick: () => notice.remove() }, visible(text));
  $("notices").append(notice);
  if (seconds < Infinity) setTimeout(() => notice.remove(), seconds * 1000);
  return notice;
}

export function reporting(action) {
  return async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      notify(error.message, "div.notice.error", 15);
    }
  };
}

// Resolves when it closes. It stays open, and says why, if `submit` fails. If `content` is a
// function, it is given the confirming button, which is off until there is something to confirm.
// It is called again when the server refuses, as what it gave no longer holds.
export function dialog(title, content, label, submit) {
  const isLoaded = typeof content === "function";
  const problem = h("p.problem", { role: "alert" });
  // The second half of a double click must not confirm a question that has only just been asked.
  const onclick = (event) => event.detail < 2; // False cancels it.
  const confirm = h("button.primary", { disabled: isLoaded, onclick }, label);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit?.(Object.fromEntries(new FormData(event.target)));
      element.close();
      refresh();
    } catch (error) {
      problem.textContent = visible(error.message);
      if (isLoaded && error.status === 409) body.replaceWith((body = later(load)));
      else confirm.disabled = false;
    }
  };
  const load = async () => {
    const loaded = await content(confirm);
    confirm.disabled = false;
    return loaded;
  };
  let body = isLoaded ? later(load) : content;
  const buttons = h("footer", {}, submit && button("Cancel", () => element.close()), confirm);
  const form = h("form", { onsubmit }, h("h2", {}, title), body, problem, buttons);
  const element = document.body.appendChild(h("dialog", {}, form));
  element.showModal();
  return new Promise((resolve) => (element.onclose = () => resolve(element.remove())));
}

export const field = (label, name, tag = "input", properties = {}) =>
  h("label", {}, label, h(tag, { name, required: true, ...properties }));

function escaped(character) {
  const code = character.codePointAt(0);
  const byte = code >= 0xdc80 && code <= 0xdcff ? code - 0xdc00 : code < 0x80 ? code : null;
  if (byte === null) return `\\u${code.toString(16).padStart(4, "0")}`;
  return `\\x${byte.toString(16).padStart(2, "0")}`;
}

// Spells out stray bytes, controls and the marks that reorder text, so that none can mislead.
export const visible = (text) =>
  text.replace(/(?![\t\n]|\r(?:\n|$))[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069]/gu, escaped);

export const name = (text) => visible(text.replace(/[\t\n\r]/g, escaped));

export const relative = (path) => name(path.replace(/^\/workspace\//, ""));

// The file's name comes first, so that it is never what is cut off.
export function pathLabel(path) {
  const [, folder, file] = relative(path).match(/^(.*\/)?(.*)$/s);
  return h(
    "span",
    { title: relative(path) },
    h("span.title", {}, file),
    folder && h("small.name", {}, folder),
  );
}

export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export function when(time) {
  const date = new Date(time);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString();
  return date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}
