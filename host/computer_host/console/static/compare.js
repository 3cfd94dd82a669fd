// Everything that differs between two revisions, snapshots or branches, or that a merge would bring.

import { get } from "./api.js";
import { changes } from "./changes.js";
import { button, h, name } from "./dom.js";
import { merge } from "./plans.js";
import { go } from "./route.js";

// A bare name is a snapshot's first.
export const branchRef = (branch) => `branch:${branch}`;

export async function compareView(_, options) {
  const [overview, snapshots, branches] = await Promise.all(
    ["workspace", "snapshots", "branches"].map((route) => get(route)),
  );
  const own = branches.find((each) => each.name === overview.branch);
  if (options.merge) return mergeView(options.merge, own, branches);
  const wanted = options.since ?? snapshots.at(-1)?.name ?? String(own.base);
  const since = /^\d+$/.test(wanted) ? String(await get("kept", { revision: wanted })) : wanted;
  const { to } = options;
  const points = [
    ...snapshots.map((each) => ({ ...each, ref: each.name, kind: "snapshot" })),
    ...branches.map((each) => ({ ...each, ref: branchRef(each.name), kind: "branch" })),
  ];
  const find = (ref) =>
    points.findLast((each) => each.ref === ref) ?? points.find((each) => each.name === ref);
  const label = (ref) => {
    const point = find(ref);
    if (!point) return `Revision ${ref}`;
    const isShared = points.some((each) => each !== point && each.name === point.name);
    return isShared ? `${point.name} (${point.kind})` : point.name;
  };
  const sides = [label(since), to ? label(to) : "Now"];
  const here = branchRef(own.name);
  const refs = points.map((each) => each.ref);
  const collected =
    Number(since) > Number(wanted) &&
    `Revision ${wanted} was collected. This starts at ${since}, the next that is kept.`;
  return {
    toolbar: [[since, to, refs], () => toolbar(since, to, refs, here)],
    detail: [
      // Only a name can come to mean another revision.
      [wanted, since, to, find(since)?.revision, find(to ?? here)?.revision],
      () => [
        collected && h("p.note", {}, collected),
        changes({ since, to }, { id: JSON.stringify([since, to]), sides }),
      ],
    ],
  };
}

function mergeView(source, own, branches) {
  const { revision, merged } = branches.find((each) => each.name === source) ?? {};
  const heading = () => [
    h("h1", {}, `What merging ${name(source)} would bring`),
    button("Merge", () => merge(source, own.name), "button.primary"),
  ];
  const options = { id: JSON.stringify({ source }), sides: ["Now", "After the merge"] };
  return {
    toolbar: [source, heading],
    detail: [[source, revision, merged, own.revision], () => changes({ merge: source }, options)],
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
