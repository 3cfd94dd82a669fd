// Versions that lost a merge: both sides, and the choice between them.

import { address, get, post } from "./api.js";
import { chooser } from "./combine.js";
import { back, button, dialog, empty, h, name, pathLabel, relative, row, size } from "./dom.js";
import { confirmPlan } from "./plans.js";
import { downloadLink, isImage, picture, showPreview } from "./preview.js";
import { go } from "./route.js";
import { stamp, stepLink } from "./steps.js";

const WHAT_HAPPENED = {
  content: () => "Two writers changed this file",
  name: () => "Two writers took this name",
  directory: (other) => `A folder lost this name, and stands at ${relative(other)}`,
  move: (other) => `Its move to ${relative(other)} could not be made`,
  removal: () => "The other side removed this file, but it has changed here",
  repository: () => "Both sides used this repository",
  database: () => "Two writers changed this database",
  generated: () => "Both sides rebuilt this folder",
  system: (_, reason) => `The two sides' systems do not combine: ${name(reason)}`,
};

const KEPT_WHOLE = {
  repository: "Its refs, index and logs come from one side. The commits of both stay in it.",
  database: "Its files mean something only together, so all of them come from one side.",
  generated: "The files that the two builds disagree on all come from one side.",
  system: "All but /workspace and the home comes from one side. Keep other says what would change.",
};

const label = ({ kind, other_path, reason }) =>
  h("small", {}, WHAT_HAPPENED[kind](other_path, reason));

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
  const { conflict, current, other, patch, at } = sides;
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
  const showsWhole = (current || other) && (patch === null || isImage(path));
  return [
    h(
      "header",
      {},
      back(() => go("conflicts")),
      h("h2", {}, relative(path), label(conflict)),
      button("Keep current", () => keepCurrent(conflict)),
      button("Keep other", () => keepOther(conflict)),
    ),
    h(
      "div.diff.conflict",
      {},
      h("div.sides", {}, versions.map(facts)),
      KEPT_WHOLE[conflict.kind] && h("p.note", {}, KEPT_WHOLE[conflict.kind]),
      showsWhole && h("div.sides.pictures", {}, versions.map(body)),
      patch !== null && chooser(sides),
    ),
  ];
}

function keepCurrent({ id, revision }) {
  const text = "The files stay as they are. The version that lost is discarded for good.";
  return dialog("Keep the current version?", h("p", {}, text), "Resolve", async () => {
    await post(`conflicts/${id}/resolve`, { keep: "current", revision });
    go("conflicts");
  });
}

function keepOther({ id, revision }) {
  const [route, query] = [`conflicts/${id}/resolve`, { keep: "other", revision }];
  const text = "What lost takes the place of what is there now. You can undo this from History.";
  const act = async (agreed) => {
    await post(route, agreed);
    go("conflicts");
  };
  return confirmPlan(`${route}/preview`, query, "Resolve", "Keep the other version?", text, act);
}
