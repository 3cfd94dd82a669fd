// Builds the tree that the server made of some Markdown. Only these elements can come of it.

import { h, visible } from "./dom.js";

const TAGS = new Set(
  "p h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong s hr table thead tbody tr th td".split(" "),
);

export const markdown = (items) => items.map(build);

function build(item) {
  if (typeof item === "string") return visible(item);
  const { tag, href, start, children } = item;
  if (tag === "a" && /^(https?|mailto):/i.test(href)) {
    return h("a.link", { href, title: href, target: "_blank", rel: "noreferrer" }, markdown(children));
  }
  return h(TAGS.has(tag) ? tag : "span", start ? { start } : {}, markdown(children));
}
