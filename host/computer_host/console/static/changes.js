// Changes as a tree of files. A folder's rows and a file's diff are fetched when it is opened.

import { get } from "./api.js";
import { fileDiff, layoutSwitch } from "./diff.js";
import { button, empty, h, later, name, plural, relative, sleep } from "./dom.js";
import { restorePath } from "./plans.js";
import { link } from "./route.js";

const MOST_DIFFS_UNFOLDED = 5;

let last = { id: null };

// `points` is {step}, {since, to} or {merge}. `only` is a path, as it is now, to show alone.
// The same `id` says that this is the tree that is shown, and that it may have grown.
export function changes(points, { id, only, sides }) {
  const tree = { points, only, sides, choices: last.id === id ? last.tree.choices : new Map() };
  const load = async () => {
    const found = await get("changes", { ...points, only });
    tree.unfold = found.total <= MOST_DIFFS_UNFOLDED;
    Object.assign(tree, { before: found.before, after: found.after });
    const nothing = points.merge ? "Merging it would change no file." : "No content changed.";
    return [
      found.total ? summary(found) : !found.generated && empty(nothing),
      ...rows(tree, null, found),
      found.generated > 0 && generated(tree, found),
    ];
  };
  const isShown = last.id === id && last.element.isConnected;
  if (isShown) last.tree = tree;
  else last = { id, tree, restUntil: 0, element: h("div.changes", {}, later(load)) };
  if (isShown) reload(last, tree, load);
  return last.element;
}

// The next version is built out of sight, so the reader's place stays. A running command's step
// may grow faster than it can be read, so a version that is overtaken while it waits is skipped.
async function reload(shown, tree, load) {
  await settled(shown.next ?? shown.element);
  // A merge is tried out for real, and writers wait for that. They get most of the time.
  if (tree.points.merge) await sleep(shown.restUntil - performance.now());
  if (shown.tree !== tree) return;
  const [next, start] = [(shown.next = later(load)), performance.now()];
  await settled(next);
  shown.restUntil = performance.now() + 4 * (performance.now() - start);
  shown.element.replaceChildren(next);
}

async function settled(element) {
  while (element.ariaBusy || element.querySelector("[aria-busy]")) await sleep(50);
}

function summary({ total, counts }) {
  const kinds = ["removed", "modified", "renamed", "added"].filter((kind) => counts[kind]);
  const count = (kind) => h(`span.badge.${kind}`, {}, `${counts[kind].toLocaleString()} ${kind}`);
  const left = h("span.counts", {}, h("b", {}, plural(total, "change")), kinds.map(count));
  return h("header", {}, left, layoutSwitch());
}

function generated(tree, found) {
  const inner = { ...tree, generated: true, unfold: false };
  const label = h(
    "span.name",
    {},
    found.system ? name(found.system) : plural(found.generated, "generated change"),
    h("small", {}, name(found.generated_names)),
  );
  return fold(inner, "details.generated", "", false, [label], () => fetched(inner, null, 0));
}

async function fetched(tree, path, offset) {
  const { points, only, generated } = tree;
  return rows(tree, path, await get("changes", { ...points, only, generated, path, offset }));
}

function rows(tree, path, { rows: found, next_offset }) {
  const more = button(
    "Show more",
    () => more.replaceWith(later(() => fetched(tree, path, next_offset))),
    "button.more",
  );
  const one = (each) => (each.file_kind === "directory" ? folder : file)(tree, each);
  return [...found.map(one), next_offset != null && more];
}

function folder(tree, row) {
  const count = h("small", {}, row.rows?.length === 0 ? "" : row.count.toLocaleString());
  const removals =
    !row.rows &&
    row.kind !== "removed" &&
    row.removed > 0 &&
    h("span.badge.removed", {}, `${row.removed.toLocaleString()} removed`);
  const content = () =>
    row.rows ? rows(tree, row.path, { rows: row.rows }) : fetched(tree, row.path, 0);
  const selector = row.rows?.length === 0 ? "details.folder.leaf" : "details.folder";
  const isOpen = Boolean(row.rows) && !tree.generated;
  const actions = tree.after && isInWorkspace(row) && folderActions(tree, row);
  const heading = [...label(row, "/"), count, removals, actions];
  return fold(tree, selector, row.path, isOpen, heading, content);
}

const isInWorkspace = ({ path }) => `${path}/`.startsWith("/workspace/");

// A row has the folder's name from after the changes, unless they removed it.
function folderActions({ before, after }, { path, kind }) {
  const namedAt = kind === "removed" ? before : after;
  const restoring = (side, to) =>
    Object.assign(
      button(side, () => restorePath(to, path, namedAt), "button.link"),
      { ariaLabel: `Restore folder ${side}` },
    );
  return h(
    "span.actions",
    {},
    h("small", {}, "Restore folder:"),
    restoring("before", before),
    kind !== "removed" && restoring("after", after),
  );
}

function file(tree, row) {
  const href = link("history", null, { path: row.path });
  const past = isInWorkspace(row) && h("a.link", { href }, "History");
  const content = async () => {
    const diffs = await get("changes/file", { ...tree.points, path: row.path });
    const isInterrupted = diffs.length > 1 && !tree.points.merge;
    const note = isInterrupted && h("p.note", {}, "Others changed this file between these edits.");
    const sides = row.conflict ? ["What both started from", tree.points.merge] : tree.sides;
    return [note, ...diffs.map((each) => fileDiff(each, sides))];
  };
  return fold(tree, "details.file", row.path, tree.unfold, [...label(row, ""), past], content);
}

// A rename within a folder needs no more than the name.
function origin({ path, old_path }) {
  const [folder] = path.match(/^.*\//s);
  return old_path.startsWith(folder) ? name(old_path.slice(folder.length)) : relative(old_path);
}

const label = (row, suffix) => [
  h(
    "span.name",
    {},
    name(row.name) + suffix,
    row.old_path && h("small", {}, `from ${origin(row)}`),
  ),
  row.kind && h(`span.badge.${row.kind}`, {}, row.mode_only ? "mode" : row.kind),
  row.conflict && h("span.badge.failed", {}, "conflict"),
];

// `content` is called when it is first opened. A redraw keeps what the reader opened or closed.
function fold(tree, selector, path, isOpen, heading, content) {
  const key = `${selector} ${tree.generated} ${path}`;
  const open = tree.choices.get(key) ?? isOpen;
  const element = h(selector, { open }, h("summary", {}, heading));
  const fill = () =>
    element.open && element.childElementCount === 1 && element.append(later(content));
  element.ontoggle = () => {
    tree.choices.set(key, element.open);
    fill();
  };
  fill();
  return element;
}
