// Talking to the server.

import { branch, pageOf } from "./route.js";

const NO_ANSWER = "No answer. Is `computer serve` still running?";
const NO_TOKEN = "This address has no token. Open the one that `computer serve` printed.";
const OLD_TOKEN = "The console has restarted. Open the address that `computer serve` printed last.";

// Unlike a cookie, storage belongs to one port.
const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.setItem("token", given);
  history.replaceState(null, "", pageOf(branch) + location.hash);
}

// A byte of a name that is not UTF-8 arrives as a lone surrogate, and goes back as that byte.
function encode(text) {
  const one = (character) =>
    /^[\udc80-\udcff]$/.test(character)
      ? `%${(character.charCodeAt(0) - 0xdc00).toString(16)}`
      : encodeURIComponent(character.toWellFormed());
  return Array.from(String(text), one).join("");
}

const token = () => localStorage.getItem("token");

export function address(route, query = {}) {
  const pairs = Object.entries({ ...query, branch }).filter(([, value]) => value != null);
  return `/api/${route}?${pairs.map(([name, value]) => `${name}=${encode(value)}`).join("&")}`;
}

// Points an image or a link at an address. Neither can send a header, so the address is signed with
// the token, and the signature opens no other.
export function pointAt(element, target) {
  element.dataset.target = target;
  sign(target).then((signed) => (element[element.tagName === "IMG" ? "src" : "href"] = signed));
  return element;
}

async function sign(target) {
  const { pathname, search } = new URL(target, location); // As the browser will send it.
  const bytes = (text) => new TextEncoder().encode(text);
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", bytes(token()), algorithm, false, ["sign"]);
  const signature = new Uint8Array(await crypto.subtle.sign("HMAC", key, bytes(pathname + search)));
  const digits = Array.from(signature, (byte) => byte.toString(16).padStart(2, "0"));
  return `${pathname}${search}&signature=${digits.join("")}`;
}

// Another tab has been given the token of a console that restarted.
addEventListener("storage", ({ key }) => {
  if (key !== "token") return;
  for (const each of document.querySelectorAll("[data-target]")) pointAt(each, each.dataset.target);
});

const lost = (message) => Object.assign(new Error(message), { isLost: true });

export async function request(method, route, { query, json, body, signal } = {}) {
  const headers = { Authorization: `Bearer ${token()}` };
  if (json) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(json);
  }
  const response = await fetch(address(route, query), { method, headers, body, signal }).catch(
    (error) => {
      throw signal?.aborted ? error : lost(NO_ANSWER);
    },
  );
  if (response.ok) return response;
  if (response.status === 401) throw lost(token() ? OLD_TOKEN : NO_TOKEN);
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `The server failed (${response.status}): see its output.`;
  throw Object.assign(new Error(detail), { status: response.status });
}

export async function get(route, query) {
  return (await request("GET", route, { query })).json();
}

export async function post(route, query, json) {
  const response = await request("POST", route, { query, json });
  return response.status === 204 ? null : response.json();
}

// A page can set no header on a WebSocket, and an address may be logged, so the token goes as a
// second protocol.
export function connect(route, query) {
  const url = `ws://${location.host}${address(route, query)}`;
  const socket = new WebSocket(url, [route, token()].filter(Boolean));
  return Object.assign(socket, { binaryType: "arraybuffer" });
}

export async function* events(method, route, options) {
  const response = await request(method, route, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}
