// Versions that lost a merge: both sides, and the choice between them.

import { address, get, post } from "./api.js";
import { layoutSwitch, showPatch } from "./diff.js";
import { back, button, dialog, empty, h, pathLabel, relative, row, size } from "./dom.js";
import { downloadLink, isImage, picture, showPreview } from "./preview.js";
import { go } from "./route.js";
import { stamp, stepLink } from "./steps.js";

const WHAT_HAPPENED = {
  content: () => "Two writers changed this file",
  name: () => "Two writers took this name",
  directory: (other) => `A folder lost this name, and stands at ${relative(other)}`,
  move: (other) => `Its move to ${relative(other)} could not be made`,
  removal: () => "The other side removed this file, but it has changed here",
  repository: () => "Both sides used this repository, so its refs and index were left alone",
};
const EFFECTS = {
  current: "The files stay as they are. A version that lost is discarded for good.",
  other: "What lost takes the place of what is there now. You can undo this from History.",
};

const label = ({ kind, other_path }) => h("small", {}, WHAT_HAPPENED[kind](other_path));

export async function conflictsView(item) {
  const conflicts = await get("conflicts");
  const toolbar = [null, () => h("h1", {}, "Conflicts")];
  if (!conflicts.length) {
    const text = "No conflicts. When two writers change one file at once, what lost is kept here.";
    return { toolbar, detail: [null, () => empty(text)] };
  }
  const selected = item ? conflicts.find(({ id }) => id === Number(item)) : conflicts[0];
  const entry = (each) =>
    row(
      each === selected,
      () => go("conflicts", each.id),
      h("span", {}, pathLabel(each.path), label(each)),
    );
  const list = [[conflicts, selected], () => conflicts.map(entry)];
  if (!selected) {
    return {
      toolbar,
      list,
      isDetail: false,
      detail: [null, () => empty("This conflict has been settled.")],
    };
  }
  const sides = await get(`conflicts/${selected.id}`);
  // `at` moves with any write, and a redraw would clear the reader's choices.
  return {
    chosen: selected.id,
    toolbar,
    list,
    detail: [{ ...sides, at: null }, () => detail(sides)],
  };
}

function detail(sides) {
  const { conflict, current, other, patch, truncated, at } = sides;
  const { id, path, revision } = conflict;
  const versions = [
    {
      heading: "Current",
      preview: current,
      step: sides.current_step,
      src: address("files/content", { path, at }),
    },
    {
      heading: "Other, which lost",
      preview: other,
      step: sides.other_step,
      src: address(`conflicts/${id}/content`, { revision }),
    },
  ];
  const facts = ({ heading, preview, step, src }) =>
    h(
      "div",
      {},
      h("b", {}, heading),
      preview && [` ${size(preview.size)} `, downloadLink(src)],
      step && h("small", {}, stepLink(step)),
      step && h("small", {}, stamp(step)),
    );
  const body = ({ preview, src }) =>
    h(
      "div",
      {},
      !preview ? empty("No file.") : isImage(path) ? picture(src, path) : showPreview(preview),
    );
  const showsWhole = (current || other) && (!patch || isImage(path));
  const keeps = conflict.kind === "repository" ? ["current"] : ["current", "other"];
  return [
    h(
      "header",
      {},
      back(() => go("conflicts")),
      h("h2", {}, relative(path), label(conflict)),
      keeps.map((keep) => button(`Keep ${keep}`, () => resolve(conflict, keep))),
    ),
    h(
      "div.diff.conflict",
      {},
      h("div.sides", {}, versions.map(facts)),
      showsWhole && h("div.sides.pictures", {}, versions.map(body)),
      patch && chooser(conflict, patch, truncated, at),
    ),
  ];
}

// The diff, with a box for each part of it that may be taken from the other side.
function chooser({ id, revision }, patch, truncated, at) {
  const taken = new Set();
  const control = (index) => {
    const onchange = ({ target }) => {
      taken[target.checked ? "add" : "delete"](index);
      combining.disabled = !taken.size;
    };
    return h("label", {}, h("input", { type: "checkbox", onchange }), "Take other");
  };
  const combine = () => {
    const text =
      "The parts that you chose go into the current file. The rest of what lost is discarded.";
    return dialog("Combine the two versions?", h("p", {}, text), "Resolve", async () => {
      await post(`conflicts/${id}/combine`, { revision }, { hunks: [...taken], at });
      go("conflicts");
    });
  };
  const combining = Object.assign(button("Combine", combine), { disabled: true });
  const hint = h("small", {}, "Keep one side whole, or choose parts of the other to combine.");
  return [
    h("header", {}, hint, layoutSwitch(), combining),
    showPatch(patch, { truncated, control }),
  ];
}

function resolve({ id, revision }, keep) {
  return dialog(`Keep the ${keep} version?`, h("p", {}, EFFECTS[keep]), "Resolve", async () => {
    await post(`conflicts/${id}/resolve`, { keep, revision });
    go("conflicts");
  });
}
