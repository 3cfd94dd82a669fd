// Builds the tree that the server made of some Markdown. Only these elements can come of it.

import { h, visible } from "./dom.js";

const TAGS = /^(p|h[1-6r]|[uo]l|li|blockquote|pre|code|em|strong|s|table|thead|tbody|t[rhd])$/;

export const markdown = (items) => items.map(build);

function build(item) {
  if (typeof item === "string") return visible(item);
  const { tag, href, start, children } = item;
  if (tag === "a" && /^(https?|mailto):/i.test(href)) {
    return h(
      "a.link",
      { href, title: href, target: "_blank", rel: "noreferrer" },
      markdown(children),
    );
  }
  return h(TAGS.test(tag) ? tag : "span", start ? { start } : {}, markdown(children));
}
