// Versions that lost a merge: both sides, and the choice between them.

import { get, request } from "./api.js";
import { button, dialog, empty, h, relative, row } from "./dom.js";
import { go } from "./route.js";
import { showPatch, showPreview } from "./text.js";

const WHAT_HAPPENED = {
  content: () => "Two writers changed this file",
  name: () => "Two writers took this name",
  directory: (other) => `A folder lost this name, and stands at ${relative(other)}`,
  move: (other) => `Its move to ${relative(other)} could not be made`,
  removal: () => "An undo would have removed this file, but it has changed since",
  repository: () => "An undo left this repository's refs and index alone, as they have changed since",
};
const EFFECTS = {
  current: "The files stay as they are. A version that lost is discarded for good.",
  other: "What lost takes the place of what is there now. You can undo this from History.",
};

const label = ({ kind, other_path }) => h("small", {}, WHAT_HAPPENED[kind](other_path));

export async function conflictsView(item) {
  const conflicts = await get("conflicts");
  const toolbar = [null, () => h("h1", {}, "Conflicts")];
  const selected = conflicts.find(({ id }) => id === Number(item)) ?? conflicts[0];
  if (!selected) {
    const text = "No conflicts. When two writers change one file at once, what lost is kept here.";
    return { toolbar, detail: [null, () => empty(text)] };
  }
  const entry = (each) =>
    row(
      each === selected,
      () => go("conflicts", each.id),
      h("span", {}, h("span.name", {}, relative(each.path)), label(each)),
    );
  const sides = await get(`conflicts/${selected.id}`);
  return {
    toolbar,
    list: [[conflicts, selected], () => conflicts.map(entry)],
    detail: [sides, () => detail(sides)],
  };
}

function detail({ conflict, current, other, patch }) {
  const side = (heading, preview) => [
    h("h3", {}, heading),
    preview ? showPreview(preview) : empty("No file is there now."),
  ];
  return [
    h(
      "header",
      {},
      h("h2", {}, relative(conflict.path), label(conflict)),
      ["current", "other"].map((keep) => button(`Keep ${keep}`, () => resolve(conflict, keep))),
    ),
    ...(patch ? [h("h3", {}, "From current to other"), showPatch(patch)] : []),
    ...(other ? [...side("Current", current), ...side("Other, which lost", other)] : []),
  ];
}

function resolve({ id, revision }, keep) {
  return dialog(`Keep the ${keep} version?`, h("p", {}, EFFECTS[keep]), "Resolve", () =>
    request("POST", `conflicts/${id}/resolve`, { query: { keep, revision } }),
  );
}
