// Reverting, restoring and merging. Each first lists what it will change.

import { post } from "./api.js";
import { dialog, h, name, notify, plural, relative } from "./dom.js";
import { go } from "./route.js";

const VERBS = { removed: "delete", modified: "change", renamed: "rename", added: "create" };

export function revert({ revision }) {
  const text = "What this step changed is reversed, and later work is kept.";
  return confirm("undo", { step: revision }, "Revert", `Revert revision ${revision}?`, text);
}

export function restore(to, label = `revision ${to}`) {
  const text = `Every file goes back to how it was at ${label}, so later work is taken out.`;
  return confirm("restore", { to }, "Restore", `Restore ${label}?`, text);
}

export function restoreFile({ at, path }) {
  const text = `${relative(path)} goes back to this version, and no other file changes.`;
  return confirm("restore", { to: at, path }, "Restore", "Restore this version?", text);
}

export function merge(source, target) {
  const text = `What ${name(source)} has changed comes into ${name(target)}.`;
  return confirm("merge", { name: source }, "Merge", `Merge ${name(source)}?`, text);
}

async function confirm(route, query, verb, question, text) {
  const content = async () => [
    h("p", {}, `${text} You can revert this too.`),
    ...describe(await post(`${route}/preview`, query)),
  ];
  await dialog(question, content, verb, async () => {
    const { revision, conflicts = [] } = await post(route, query);
    const left = conflicts.length ? `, with ${plural(conflicts.length, "conflict")} to settle` : "";
    notify(`The workspace is at revision ${revision}${left}.`);
    if (conflicts.length) go("conflicts", conflicts[0].id);
    else go("history", revision);
  });
}

function describe({ changes, total, generated, generated_names, conflicts, total_conflicts }) {
  const entry = (kind, word, ...paths) =>
    h(
      "li",
      {},
      h(`span.badge.${kind}`, {}, word),
      h("code", {}, paths.filter(Boolean).map(relative).join(" → ")),
    );
  const list = (entries, all) =>
    h(
      "ul.plan",
      {},
      entries,
      all > entries.length && h("li", {}, `and ${(all - entries.length).toLocaleString()} more`),
    );
  return [
    !(total || generated) && h("p", {}, h("b", {}, "No file will change.")),
    total > 0 && h("b", {}, plural(total, "change")),
    total > 0 &&
      list(
        changes.map(({ kind, old_path, path }) => entry(kind, VERBS[kind], old_path, path)),
        total,
      ),
    generated > 0 &&
      h("p", {}, `${plural(generated, "generated change")}: ${name(generated_names)}`),
    total_conflicts > 0 && h("b", {}, `${plural(total_conflicts, "conflict")} for you to settle`),
    total_conflicts > 0 &&
      list(
        conflicts.map(({ path }) => entry("warn", "conflict", path)),
        total_conflicts,
      ),
  ];
}
