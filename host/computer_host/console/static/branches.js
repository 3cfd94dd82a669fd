// Switching, comparing, merging, creating and deleting branches.

import { get, post, request } from "./api.js";
import { branchRef } from "./compare.js";
import { $, button, card, dialog, draw, field, h, name, plural } from "./dom.js";
import { merge } from "./plans.js";
import { current, link, pageOf } from "./route.js";

// Revisions and conflicts are numbered by branch, so only a file's path carries over.
function switchTo(branch) {
  const { view, item } = current();
  location.assign(pageOf(branch) + link(view, view === "files" && item ? item : null));
}

let shownBranch;
export function drawSwitch({ branch, branches }) {
  shownBranch = branch;
  const option = (value) => h("option", { value, selected: value === branch }, name(value));
  draw($("branch"), [branch, branches], () => branches.map(option));
}

// The page may stay, if the user declines to leave it, so the selector goes on naming its branch.
$("branch").onchange = ({ target }) => {
  const { value } = target;
  target.value = shownBranch;
  switchTo(value);
};

export async function branchesView() {
  const [{ branch: here }, branches, deleted] = await Promise.all(
    ["workspace", "branches", "branches/deleted"].map((route) => get(route)),
  );
  return {
    toolbar: [
      null,
      () => [h("h1", {}, "Branches"), button("New branch", create, "button.primary")],
    ],
    detail: [
      [here, branches, deleted],
      () => [branches.map((each) => entry(each, here)), deleted.map(deletedEntry)],
    ],
  };
}

const facts = ({ parent, revision, base }) =>
  parent
    ? `${plural(revision - base, "revision")} since ${name(parent)} at ${base}`
    : `Revision ${revision}`;

const marked = (branch, mark, selector = "span.badge") =>
  [name(branch.name), " ", mark && h(selector, {}, mark)];

function entry(branch, here) {
  if (branch.name === here) return card(marked(branch, "shown"), facts(branch));
  const both = { since: branchRef(here), to: branchRef(branch.name) };
  // One that has done nothing yet has nothing to merge either, but it is not finished with.
  const isMerged = branch.merged && branch.parent && branch.revision > branch.base;
  return card(
    marked(branch, isMerged && "merged", "span.badge.done"),
    facts(branch),
    button("Switch", () => switchTo(branch.name)),
    h("a.button", { href: link("compare", null, { merge: branch.name }) }, "Its changes"),
    h("a.button", { href: link("compare", null, both) }, "Compare"),
    button("Merge", () => merge(branch.name, here)),
    branch.parent && button("Delete", () => remove(branch.name, here)),
  );
}

// Of those with one name, only the last to be deleted can be restored next.
function deletedEntry(branch, index, all) {
  const isNext = all.findIndex((each) => each.name === branch.name) === index;
  const title = marked(branch, "deleted", "span.badge.removed");
  return card(title, facts(branch), isNext && button("Restore", () => restore(branch.name)));
}

function restore(branch) {
  const content = field("Name", "name", "input", { value: branch });
  return dialog(`Restore ${name(branch)}?`, content, "Restore", (values) =>
    post("branches/restore", { name: branch, new_name: values.name.trim() }),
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

function remove(branch, here) {
  let shown;
  const content = async () => {
    shown = (await get("branches")).find((each) => each.name === branch);
    if (!shown) throw new Error("It has already been deleted.");
    return [
      shown.merged
        ? h("p", {}, `${name(here)} has all of its work.`)
        : h("p.risk", {}, `It has work that is not merged into ${name(here)}.`),
      h("p", {}, "You can restore it here until its history is collected."),
    ];
  };
  return dialog(`Delete ${name(branch)}?`, content, "Delete", () =>
    request("DELETE", "branches", { query: { name: branch, revision: shown.revision } }),
  );
}
