// How a step reads, wherever one is named.

import { h, name, when } from "./dom.js";
import { link } from "./route.js";

export function title({ id, kind, summary, revision }) {
  if (kind === "create" && revision === 0) return "New workspace";
  if (kind === "command") return summary.startsWith("(") ? summary : `$ ${summary}`;
  if (kind === "background" && id && summary) return `$ ${summary} (background)`;
  return summary.replaceAll("/workspace/", "") || "Background changes";
}

// For a list. A long path loses its middle, and keeps its file's name.
export const shortTitle = (step) =>
  name(
    title(step)
      .slice(0, 600)
      .replace(/\s*\n\s*/g, " ⏎ "),
  ).replace(/\S{29,}/g, (word) => word.replace(/^([^/]{0,16}\/)?.{4,}(\/[^/]+\/?)$/, "$1…$2"));

export const stamp = (step) => `Revision ${step.revision} · ${when(step.time)}`;

export const stepLink = (step) =>
  h("a.link.title", { href: link("history", step.revision) }, shortTitle(step));
