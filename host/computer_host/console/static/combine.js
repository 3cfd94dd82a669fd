// Combining a conflict's two versions. Only where both changed the same lines is there a choice.

import { post } from "./api.js";
import { layoutSwitch, line, showPatch } from "./diff.js";
import { button, dialog, empty, h, plural } from "./dom.js";
import { go } from "./route.js";

const OVERLAPS_AT_ONCE = 50;
const LINES_AT_ONCE = 500;

export function chooser({ conflict, patch, bases, incoming, truncated, at }) {
  if (truncated) return empty("They differ in too much to combine here. Download them, or keep one.");
  const overlaps = patch.split(/^(?=@@ )/m).filter((hunk) => hunk.startsWith("@@"));
  const choices = overlaps.map(() => "current");
  const hint = bases
    ? `Both changed ${plural(overlaps.length, "place")}. Edits that only one side made are kept.`
    : "What the two started from is not known, so each difference is a choice.";
  const block = (hunk, index) =>
    overlap(hunk, bases?.[index], `choice-${index}`, (side) => (choices[index] = side));
  return [
    h(
      "header",
      {},
      h("small", {}, hint),
      button("Combine", () => combine(conflict, choices, incoming, at), "button.primary"),
    ),
    h("div.patch", {}, paged(overlaps, OVERLAPS_AT_ONCE, "Show more overlaps", block)),
    incoming &&
      h(
        "div.incoming",
        {},
        h("header", {}, h("small", {}, "Only the other side changed these."), layoutSwitch()),
        showPatch(incoming, {}),
      ),
  ].flat();
}

function paged(items, size, label, render, start = 0) {
  const end = start + size;
  const next = () => more.replaceWith(...paged(items, size, label, render, end));
  const more = button(label, next, "button.more");
  const shown = items.slice(start, end).map((item, offset) => render(item, start + offset));
  return end < items.length ? [...shown, more] : shown;
}

// A hunk is some context, the current lines, the other's, and more context.
function overlap(hunk, base, group, choose) {
  const [heading, ...rows] = hunk.split("\n").filter((row) => row && !row.startsWith("\\"));
  const [first] = heading.match(/\d+/).map(Number);
  const marked = (mark) => rows.filter((row) => row[0] === mark).map((row) => row.slice(1));
  const [context, current, other] = [" ", "-", "+"].map(marked);
  const above = rows.findIndex((row) => row[0] !== " ");
  const start = first + above;
  const was = base?.split("\n").slice(0, base.endsWith("\n") || !base ? -1 : undefined);
  const lines = (kind, texts, number, against) =>
    paged(texts, LINES_AT_ONCE, "Show more lines", (text, index) => {
      const counterpart = against?.length === texts.length ? against[index] : undefined;
      return line(kind, number && number + index, text, counterpart);
    });
  const column = (side, title, texts, number, against) =>
    h(
      `div.${side}`,
      {},
      h("small", {}, texts.length ? title : `${title}: no lines`),
      lines(side, texts, number, against),
    );
  const option = ([side, label]) => {
    const properties = { type: "radio", name: group, checked: side === "current" };
    return h("label", {}, h("input", { ...properties, value: side, onchange: () => choose(side) }), label);
  };
  const options = Object.entries({ current: "Current", other: "Other", both: "Both" }).map(option);
  return h(
    "div.overlap",
    {},
    h("div.hunk", {}, h("span", {}, `Line ${start || 1}`), h("span.actions", {}, options)),
    lines("context", context.slice(0, above), first),
    h(
      "div.versions",
      {},
      column("current", "Current", current, start, was ?? other),
      was && column("base", "Base", was, null),
      column("other", "Other", other, null, was ?? current),
    ),
    lines("context", context.slice(above), start + current.length),
  );
}

function combine({ id, revision }, choices, incoming, at) {
  const taking = (side) => choices.flatMap((each, index) => (each === side ? [index] : []));
  const words = { current: "the current lines", other: "the other's lines", both: "both" };
  const counts = Object.entries(words)
    .filter(([side]) => taking(side).length)
    .map(([side, what]) => `${what} in ${plural(taking(side).length, "place")}`);
  const text = [
    counts.length > 0 && `The file gets ${counts.join(", and ")}.`,
    incoming && "Edits that only the other side made come in.",
    "The rest of what lost is discarded.",
  ];
  const content = h("p", {}, text.filter(Boolean).join(" "));
  return dialog("Combine the two versions?", content, "Resolve", async () => {
    const body = { hunks: taking("other"), both: taking("both"), at };
    await post(`conflicts/${id}/combine`, { revision }, body);
    go("conflicts");
  });
}
