// Switching, comparing, merging, creating and deleting branches.

import { get, post, request } from "./api.js";
import { $, button, card, dialog, draw, field, h, name, plural } from "./dom.js";
import { merge } from "./plans.js";
import { current, link, pageOf } from "./route.js";

// Revisions and conflicts are numbered by branch, so only a file's path carries over.
function switchTo(branch) {
  const { view, item } = current();
  location.assign(pageOf(branch) + link(view, view === "files" && item ? item : null));
}

export function drawSwitch({ branch, branches }) {
  const option = (value) => h("option", { value, selected: value === branch }, name(value));
  draw($("branch"), [branch, branches], () => branches.map(option));
}

$("branch").onchange = ({ target }) => switchTo(target.value);

export async function branchesView() {
  const [{ branch: here }, branches] = await Promise.all([get("workspace"), get("branches")]);
  return {
    toolbar: [
      null,
      () => [h("h1", {}, "Branches"), button("New branch", create, "button.primary")],
    ],
    detail: [[here, branches], () => branches.map((each) => entry(each, here))],
  };
}

function entry({ name: branch, parent, revision, base }, here) {
  const origin =
    parent && `${plural(revision - base, "revision")} since ${name(parent)} at ${base}`;
  const facts = origin ?? `Revision ${revision}`;
  if (branch === here) return card([name(branch), " ", h("span.badge", {}, "shown")], facts);
  // Against its base, the parent's later work does not read as the branch's.
  const own = link("compare", null, { since: base, to: branch });
  return card(
    name(branch),
    facts,
    button("Switch", () => switchTo(branch)),
    parent === here && h("a.button", { href: own }, "Its changes"),
    h("a.button", { href: link("compare", null, { since: here, to: branch }) }, "Compare"),
    button("Merge", () => merge(branch, here)),
    parent && button("Delete", () => remove(branch)),
  );
}

function create() {
  const at = field("Start from", "at", "input", {
    required: false,
    placeholder: "Now, or a revision or snapshot",
  });
  return dialog("New branch", [field("Name", "name"), at], "Create", (values) =>
    post("branches", { name: values.name.trim(), at: values.at.trim() || null }),
  );
}

function remove(branch) {
  const text = h("p", {}, "Its history, and whatever it has that is not merged, is gone for good.");
  return dialog(`Delete ${name(branch)}?`, text, "Delete", () =>
    request("DELETE", "branches", { query: { name: branch } }),
  );
}
