// Showing how two versions of a file differ: by line, in one column or two, or as pictures.

import { address } from "./api.js";
import { button, empty, h, name, size, visible } from "./dom.js";
import { restorePath } from "./plans.js";
import { downloadLink, isImage, picture } from "./preview.js";

const LINES_AT_ONCE = 1000;
const LONGEST_LINE = 5000;

// One set of elements serves both layouts, so that the switch redraws nothing.
document.body.classList.toggle("unified", localStorage.getItem("layout") === "unified");

export function layoutSwitch() {
  const flip = () => {
    const isUnified = document.body.classList.toggle("unified");
    localStorage.setItem("layout", isUnified ? "unified" : "split");
  };
  const labels = [h("span.to-unified", {}, "One column"), h("span.to-split", {}, "Side by side")];
  return button(labels, flip, "button.layout");
}

// `sides` names the two versions.
export function fileDiff(diff, sides = ["Before", "After"]) {
  const { old, new: now, patch, truncated, endings_only } = diff;
  const source = (version) => address("files/content", { path: version.path, at: version.at });
  const heading = (version, index) =>
    h(
      "div",
      {},
      h("b", {}, name(sides[index])),
      version ? ` ${version.kind === "symlink" ? "link" : size(version.size)} ` : " no file",
      version?.at && version.kind === "file" && downloadLink(source(version)),
      version?.at && button("Restore", () => restorePath(version.at, version.path), "button.link"),
    );
  const versions = [old, now];
  const isPicture = versions.some((each) => each?.kind === "file" && isImage(each.path));
  const pictures = versions.map((each) => h("div", {}, each?.at && picture(source(each), each.path)));
  const notes = old && now ? differences(old, now) : [];
  if (patch === null && !isPicture)
    notes.push("It is binary or over 4 MiB, so no lines are compared.");
  if (endings_only) notes.unshift("Only line endings changed.");
  else if (patch === "") notes.push(old && now ? "The text is the same." : "It is empty.");
  return h(
    "div.diff",
    {},
    h("div.sides", {}, versions.map(heading)),
    notes.length > 0 && h("p.note", {}, notes.join(" ")),
    isPicture && h("div.sides.pictures", {}, pictures),
    patch && showPatch(patch, { truncated, isOneSided: !(old && now) }),
  );
}

function differences(old, now) {
  const facts = {
    "Kind:": (version) => version.kind,
    "Mode:": (version) => version.mode.toString(8),
    "Saved as:": (version) => version.format ?? "binary",
  };
  return Object.entries(facts)
    .filter(([, of]) => of(old) !== of(now))
    .map(([fact, of]) => `${fact} ${of(old)} → ${of(now)}.`);
}

export function showPatch(patch, { truncated, isOneSided }) {
  const element = h(isOneSided ? "div.patch.one-sided" : "div.patch");
  const pending = blocks(patch.split("\n"));
  const more = button("Show more lines", () => extend(), "button.more");
  function extend() {
    more.remove();
    for (let lines = 0; lines < LINES_AT_ONCE;) {
      const { value: block, done } = pending.next();
      if (done) return truncated && element.append(empty("Download the files to see the rest."));
      lines += block.querySelectorAll(".line").length;
      element.append(block);
    }
    element.append(more);
  }
  extend();
  return element;
}

// Each block is a hunk's heading, or a run of lines with what replaced them.
function* blocks(rows) {
  let [old, now] = [0, 0];
  for (let at = rows.findIndex((row) => row.startsWith("@@")); at >= 0 && at < rows.length;) {
    if (rows[at].startsWith("@@")) {
      [old, now] = rows[at].match(/[-+]\d+/g)?.map((each) => Math.abs(each)) ?? [];
      yield h("div.hunk", {}, rows[at++]);
    } else if (rows[at].startsWith(" ")) {
      const text = rows[at++].slice(1);
      yield h("div.pair.same", {}, line("old", old++, text), line("new", now++, text));
    } else {
      const [removed, added] = [[], []];
      for (let side; at < rows.length && !/^[ @]/.test(rows[at]); at++) {
        if (!rows[at].startsWith("\\"))
          (side = rows[at][0] === "-" ? removed : added).push(rows[at].slice(1));
        else if (side) side.endsBare = true;
      }
      yield* replacement(removed, added, old, now);
      [old, now] = [old + removed.length, now + added.length];
    }
  }
}

function* replacement(removed, added, old, now) {
  const lines = (kind, own, other, first, start) =>
    own.slice(start, start + LINES_AT_ONCE).map((text, offset) => {
      const index = start + offset;
      const counterpart = own.length === other.length ? other[index] : undefined;
      const element = line(kind, first + index, text, counterpart);
      element.style.setProperty("--row", offset + 1);
      if (own.endsBare && index === own.length - 1)
        element.lastChild.append(h("small", {}, "No newline at the end"));
      return element;
    });
  for (let start = 0; start < Math.max(removed.length, added.length); start += LINES_AT_ONCE) {
    const sides = [
      lines("old.removed", removed, added, old, start),
      lines("new.added", added, removed, now, start),
    ];
    yield h("div.pair", {}, ...sides);
  }
}

// The part of a line that its counterpart does not share is marked. So is an ending that differs.
export function line(kind, number, text, counterpart) {
  const hasReturn = text.endsWith("\r");
  const endsUnlike = counterpart !== undefined && hasReturn !== counterpart.endsWith("\r");
  const [start, end] = counterpart === undefined ? [0, 0] : unshared(text, counterpart);
  const from = text.length > LONGEST_LINE ? Math.max(0, start - 200) : 0;
  const cut = (a, b) => visible(text.slice(Math.max(a, from), Math.min(b, from + LONGEST_LINE)));
  return h(
    `div.line.${kind}`,
    {},
    h("span.number", { ariaHidden: "true" }, number),
    h(
      "span.text",
      {},
      from > 0 && "…",
      cut(0, start),
      end > start && h("mark", {}, cut(start, end)),
      cut(Math.max(start, end), text.length),
      endsUnlike && h("mark.ending", {}, hasReturn ? "CRLF" : "LF"),
      text.length > from + LONGEST_LINE &&
        h("small", {}, `… a line of ${text.length.toLocaleString()} characters`),
    ),
  );
}

function unshared(text, other) {
  const most = Math.min(text.length, other.length);
  let [head, tail] = [0, 0];
  while (head < most && text[head] === other[head]) head++;
  while (tail < most - head && text.at(-1 - tail) === other.at(-1 - tail)) tail++;
  // Neither cut may fall inside a pair of surrogates.
  if (text.codePointAt(head - 1) > 0xffff) head--;
  if (text.codePointAt(text.length - tail - 1) > 0xffff && tail) tail--;
  return text.slice(0, head).trim() || tail ? [head, text.length - tail] : [0, 0];
}
