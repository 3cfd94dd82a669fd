// Reverting, restoring, merging and deleting. Each first lists what it will change. The server then
// does exactly that, or refuses, and the list is shown again.

import { post, request } from "./api.js";
import { dialog, h, name, notify, plural, relative, visible } from "./dom.js";
import { go } from "./route.js";

const VERBS = { removed: "delete", modified: "change", renamed: "rename", added: "create" };

export function revert({ revision }, path) {
  const what = path ? `did to ${relative(path)}` : "changed";
  const text = `What this step ${what} is reversed, and later work is kept.`;
  const query = { step: revision, path };
  return changeTree("undo", query, "Revert", `Revert revision ${revision}?`, text);
}

export function restore(to, label = `revision ${to}`) {
  const text = `Every file goes back to how it was at ${label}, so later work is taken out.`;
  return changeTree("restore", { to }, "Restore", `Restore ${label}?`, text);
}

// `path` is what the file or folder was called at `namedAt`.
export function restorePath(to, path, namedAt = to) {
  const text =
    `${relative(path)} goes back to ${versionName(to)}, under the name that it has now. ` +
    "Nothing else changes.";
  const query = { to, path, named_at: namedAt };
  return changeTree("restore", query, "Restore", "Restore this version?", text);
}

const versionName = (ref) =>
  /^\d+$/.test(ref) ? `revision ${ref}` : `its version in ${name(ref.replace(/^branch:/, ""))}`;

export function merge(source, target) {
  const text = `What ${name(source)} has changed comes into ${name(target)}.`;
  return changeTree("merge", { name: source }, "Merge", `Merge ${name(source)}?`, text);
}

export function remove(path, question, then) {
  const query = { path, recursive: true };
  const text = `${relative(path)} can be restored from History.`;
  return confirmPlan("files/remove/preview", query, "Delete", question, text, async (agreed) => {
    await request("DELETE", "files", { query: agreed });
    then?.();
  });
}

function changeTree(route, query, verb, question, text) {
  const act = async (agreed) => {
    const { revision, conflicts = [] } = await post(route, agreed);
    const left = conflicts.length ? `, with ${plural(conflicts.length, "conflict")} to settle` : "";
    notify(`The workspace is at revision ${revision}${left}.`);
    if (conflicts.length) go("conflicts", conflicts[0].id);
    else go("history", revision);
  };
  const lead = `${text} You can revert this too.`;
  return confirmPlan(`${route}/preview`, query, verb, question, lead, act);
}

// `act` is given `query`, with what holds the server to the plan that was shown.
export function confirmPlan(preview, query, verb, question, text, act) {
  let plan;
  const content = async (confirm) => {
    const earlier = plan;
    plan = await post(preview, query);
    confirm.textContent = plan.risks.length ? `${verb} anyway` : verb;
    const isSame = (digest) => earlier?.[digest].split("-")[1] === plan[digest].split("-")[1];
    const isRewritten = isSame("loose_digest") && !isSame("digest");
    return [h("p", {}, text), ...describe(plan, earlier), isRewritten && rewritten()];
  };
  return dialog(question, content, verb, ({ loose }) =>
    act({
      ...query,
      digest: loose ? plan.loose_digest : plan.digest,
      force: plan.risks.length > 0 || null,
    }),
  );
}

// Without this way on, a log that never stops growing would rule out every plan that lists it.
const rewritten = () =>
  h(
    "label.choice",
    {},
    h("input", { type: "checkbox", name: "loose" }),
    "The list is the same, but some of these files were written again. Go on even if they still are.",
  );

function describe(plan, earlier) {
  const { changes, total, generated, generated_names, conflicts, total_conflicts } = plan;
  const key = ({ kind, path }) => `${kind} ${path}`;
  const known = earlier && new Set([...earlier.changes, ...earlier.conflicts].map(key));
  const entry = (each, kind, word) =>
    h(
      "li",
      {},
      h(`span.badge.${kind}`, {}, word),
      h("code", {}, [each.old_path, each.path].filter(Boolean).map(relative).join(" → ")),
      known?.has(key(each)) === false && h("b", {}, "new"),
    );
  const list = (entries, all) =>
    h(
      "ul.plan",
      {},
      entries,
      all > entries.length && h("li", {}, `and ${(all - entries.length).toLocaleString()} more`),
    );
  return [
    !(total || generated || plan.system) && h("p", {}, h("b", {}, "No file will change.")),
    total > 0 && h("b", {}, plural(total, "change")),
    total > 0 &&
      list(
        changes.map((each) => entry(each, each.kind, VERBS[each.kind])),
        total,
      ),
    generated > 0 &&
      h("p", {}, `${plural(generated, "generated change")}: ${name(generated_names)}`),
    plan.system && h("p", {}, visible(plan.system)),
    total_conflicts > 0 && h("b", {}, `${plural(total_conflicts, "conflict")} for you to settle`),
    total_conflicts > 0 &&
      list(
        conflicts.map((each) => entry(each, "warn", "conflict")),
        total_conflicts,
      ),
    ...plan.risks.map((risk) => h("p.risk", {}, forPage(risk))),
  ];
}

// The advice at its end is worded for a command line.
const forPage = (risk) =>
  `${visible(risk)}.`
    .replace(/^step/, "Step")
    .replace(/Give a path to undo only that\.$/, "To revert one path only, open its History.");
