// What is shown is kept in the address, as `#view/item?options`, so that Back and Reload work.

// JSON, as it can spell any name.
const spell = (text) =>
  encodeURIComponent(JSON.stringify(String(text)).slice(1, -1)).replaceAll("%2F", "/");

function unspell(text) {
  try {
    return JSON.parse(`"${decodeURIComponent(text)}"`);
  } catch {
    return "";
  }
}

export function link(view, item, options = {}) {
  const given = Object.entries(options).filter(([, value]) => value != null && value !== "");
  const query = given.map(([name, value]) => `${name}=${spell(value)}`).join("&");
  return `#${view}${item == null ? "" : `/${spell(item)}`}${query && `?${query}`}`;
}

export function go(view, item, options) {
  location.hash = link(view, item, options);
}

// Changes the address, and leaves no entry for Back.
export function replace(view, item, options) {
  history.replaceState(null, "", link(view, item, options));
}

export function current() {
  const [, view, item, query] = location.hash.match(/^#?([^/?]*)\/?([^?]*)\??(.*)$/);
  const pairs = query.split("&").map((pair) => pair.split("=").map(unspell));
  return { view, item: unspell(item), options: Object.fromEntries(pairs.filter(([key]) => key)) };
}

// A page shows one branch for as long as it is loaded. Null is the one that is served.
export const branch = new URLSearchParams(location.search).get("branch");

export const pageOf = (name) => `/${name ? `?branch=${encodeURIComponent(name)}` : ""}`;

// A narrow page shows a list or its detail, and not both.
export const narrow = matchMedia("(width < 720px)");

// Asks for everything on the page to be read again.
export const refresh = () => dispatchEvent(new Event("stale"));
