// Everything that differs between two revisions, snapshots or branches.

import { get } from "./api.js";
import { changes } from "./changes.js";
import { button, h } from "./dom.js";
import { go } from "./route.js";

export async function compareView(_, options) {
  const [overview, snapshots, branches] = await Promise.all(
    ["workspace", "snapshots", "branches"].map((route) => get(route)),
  );
  const own = branches.find((each) => each.name === overview.branch);
  const since = options.since ?? snapshots.at(-1)?.name ?? String(own.base);
  const { to } = options;
  const names = [...snapshots, ...branches].map((each) => each.name);
  // Only a name can come to mean another revision.
  const meaning = (point) =>
    [...snapshots, ...branches].find((each) => each.name === point)?.revision;
  const label = (point) => (/^\d+$/.test(point) ? `Revision ${point}` : point);
  const sides = [label(since), label(to ?? "Now")];
  return {
    toolbar: [[since, to, names], () => toolbar(since, to, names, overview.branch)],
    detail: [
      [since, to, meaning(since), meaning(to ?? overview.branch)],
      () => changes({ since, to }, { id: JSON.stringify([since, to]), sides }),
    ],
  };
}

function toolbar(since, to, names, here) {
  const point = (label, name, value, placeholder) => {
    const input = h("input", { name, value: value ?? "", placeholder, autocomplete: "off" });
    input.setAttribute("list", "points");
    return h("label", {}, label, input);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    go("compare", null, Object.fromEntries(new FormData(event.target)));
  };
  return h(
    "form.points",
    { onsubmit },
    point("From", "since", since, "Revision, snapshot or branch"),
    point("To", "to", to, "Now"),
    h(
      "datalist",
      { id: "points" },
      names.map((value) => h("option", { value })),
    ),
    h("button.primary", {}, "Compare"),
    button("Swap", () => go("compare", null, { since: to ?? here, to: since })),
  );
}
