// The timeline: what each step changed, and going back to it.

import { get, request } from "./api.js";
import { button, dialog, empty, field, h, name, notify, relative, row, when } from "./dom.js";
import { go, refresh } from "./route.js";
import { showPatch } from "./text.js";

const PAGE = 100;

let limit = PAGE;
let lastDiff = {};

const title = (step) =>
  ({ command: `$ ${step.summary}`, create: "New workspace" })[step.kind] ??
  (step.summary.replaceAll("/workspace/", "") || "Background changes");

export async function historyView(item) {
  const { steps, snapshots } = await get("history", { limit });
  const step = (item && (await stepOf(Number(item), steps))) || steps[0];
  return {
    toolbar: [null, () => h("h1", {}, "History")],
    list: [[steps, snapshots, step], () => timeline(steps, snapshots, step)],
    detail: await detail(step),
  };
}

// A running command's step grows, so a step is known by any revision in it.
async function stepOf(revision, steps) {
  const listed = steps.findLast((each) => each.revision >= revision);
  const isOlder = steps.length === limit && revision <= steps.at(-1).revision_before;
  if (!isOlder) return listed;
  // Newer steps have pushed it off the timeline.
  return (await get("history", { limit: 1, before: revision + 1 })).steps[0] ?? listed;
}

function timeline(steps, snapshots, selected) {
  const entry = (step) => {
    const first = (step.revision_before ?? step.revision - 1) + 1;
    const names = snapshots.filter((s) => s.revision >= first && s.revision <= step.revision);
    return row(
      step === selected,
      () => go("history", step.revision),
      h(
        `span.step.${step.kind}`,
        {},
        h("span.name", {}, name(title(step))),
        h("small", {}, `Revision ${step.revision} · ${when(step.time)}`),
        names.map((each) => h("span.badge", {}, name(each.name))),
        Boolean(step.exit_code) && h("span.badge.failed", {}, `exit ${step.exit_code}`),
      ),
    );
  };
  const older = () => {
    limit += PAGE;
    refresh();
  };
  const more = steps.length === limit && button("Show older", older, "button.more");
  return [...steps.map(entry), more];
}

async function detail(step) {
  const { revision: to, revision_before: since } = step;
  if (lastDiff.to !== to || lastDiff.since !== since) {
    lastDiff = { to, since, diff: since === null ? null : await get(`steps/${to}`) };
  }
  const { diff } = lastDiff;
  const render = () => [
    h(
      "header",
      {},
      h("h2", {}, name(title(step)), h("small", {}, `Revision ${to} · ${when(step.time)}`)),
      button("Snapshot", () => snapshot(to)),
      since !== null && button("Revert", () => revert(step)),
      since !== null && button("Restore before", () => restore(since)),
      button("Restore after", () => restore(to)),
    ),
    ...(diff ? changes(diff, since, to) : [empty("No earlier revision is kept to compare with.")]),
  ];
  return [step, render];
}

function changes({ changes, total, patch, truncated }, since, to) {
  const change = ({ kind, path, old_path }) =>
    h(
      "li",
      {},
      h(`span.badge.${kind}`, {}, kind),
      h("span.name", {}, [old_path, path].filter(Boolean).map(relative).join(" → ")),
    );
  return [
    total ? h("ul.changes", {}, changes.map(change)) : empty("No content changed."),
    patch && showPatch(patch),
    truncated && empty(`Too much to show. For all of it, run: computer diff ${since} ${to}`),
  ];
}

function revert(step) {
  const text = "What this step changed is reversed, and later work is kept. You can undo this too.";
  return dialog(`Revert revision ${step.revision}?`, h("p", {}, text), "Revert", async () => {
    const query = { step: step.revision };
    const done = await (await request("POST", "undo", { query })).json();
    const kept = done.conflicts.map(({ path }) => relative(path));
    if (kept.length) notify(`Later work overlaps it, so this stays as it is: ${kept.join(", ")}`);
    else if (done.revision === done.revision_before) notify("Nothing of this step is left.");
    else notify(`Reverted. The workspace is at revision ${done.revision}.`);
    go(kept.length ? "conflicts" : "history");
  });
}

function restore(to) {
  const text = `Every file goes back to how it was at revision ${to}. You can undo this from History.`;
  return dialog(`Restore revision ${to}?`, h("p", {}, text), "Restore", async () => {
    const { revision } = await (await request("POST", "restore", { query: { to } })).json();
    notify(`Restored. The workspace is at revision ${revision}.`);
    go("history");
  });
}

function snapshot(at) {
  return dialog(`Keep revision ${at}`, field("Name", "name"), "Save", (values) =>
    request("POST", "snapshots", { query: { ...values, at } }),
  );
}
