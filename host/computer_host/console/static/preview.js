// Showing one version of a file.

import { pointAt } from "./api.js";
import { empty, h, relative, size, visible } from "./dom.js";

export const isImage = (path) => /\.(png|jpe?g|gif|webp|avif|bmp|ico|svg)$/i.test(path);

export function picture(src, path) {
  const onerror = ({ target }) => target.replaceWith(empty("This image cannot be shown."));
  return pointAt(h("img.preview", { alt: relative(path), onerror }), src);
}

export const downloadLink = (src, label = "Download", selector = "a.link") =>
  pointAt(h(selector, { download: "" }, label), src);

export function showPreview({ text, size: bytes, truncated }) {
  if (text === null) return empty(`A binary file of ${size(bytes)}.`);
  if (!text) return empty("An empty file.");
  const shown = visible(text.replace(/\r\n?/g, "\n").replace(/\n$/, ""));
  const numbers = shown.split("\n").map((_, index) => index + 1);
  const gutter = h("pre.numbers", { ariaHidden: "true" }, numbers.join("\n"));
  return h(
    "div",
    {},
    h("div.code", {}, gutter, h("pre", {}, shown)),
    truncated && empty(`This is the start of ${size(bytes)}.`),
  );
}
