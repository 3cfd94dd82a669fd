// The timeline: what each step changed and asked for, and going back to it.

import { get } from "./api.js";
import { changes } from "./changes.js";
import {
  back,
  button,
  empty,
  h,
  name,
  plural,
  relative,
  reusing,
  row,
  visible,
  when,
} from "./dom.js";
import { restore, revert } from "./plans.js";
import { current, go, link, narrow, refresh, replace } from "./route.js";
import { takeSnapshot } from "./snapshots.js";
import { shortTitle, stamp, title } from "./steps.js";
import { countInSight, tally } from "./tally.js";

const PAGE = 100;
const MOST_REQUESTS_UNFOLDED = 8;

let limit = PAGE;

export async function historyView(item, { path, search }) {
  const options = { path, search };
  const { steps, snapshots } = await get("history", { limit, ...options });
  const step = item ? await stepOf(Number(item), steps) : !narrow.matches && steps[0];
  if (searchBox !== document.activeElement) searchBox.value = search ?? "";
  return {
    chosen: item ? null : step?.revision,
    toolbar: [path, () => toolbar(path)],
    list: [[steps, snapshots, step, options], () => timeline(steps, snapshots, step, options)],
    detail: step ? [[step, path], () => detail(step, path)] : undefined,
  };
}

// A running command's step grows, so a step is known by any revision in it.
const stepOf = (revision, steps) =>
  steps.find((each) => each.revision === revision) ?? get(`history/${revision}`);

const searchBox = h("input.search", {
  type: "search",
  ariaLabel: "Search steps",
  placeholder: "Search steps",
  oninput() {
    replace("history", null, { ...current().options, search: searchBox.value.trim() });
    refresh();
  },
});

function toolbar(path) {
  const onchange = ({ target }) => go("history", null, { path: target.value.trim() });
  const properties = { type: "search", ariaLabel: "Path", placeholder: "One file or folder" };
  return [
    h("h1", {}, path ? `History of ${relative(path)}` : "History"),
    path
      ? h("a.button", { href: link("history") }, "All steps")
      : h("input.search", { ...properties, onchange }),
    searchBox,
  ];
}

// A running command's step grows several times a second. The other rows must stay clickable.
const entries = reusing(
  (step, snapshots, selected, options) => [
    step,
    snapshots,
    step.revision === selected?.revision,
    options,
  ],
  entry,
);

function entry(step, snapshots, selected, options) {
  const first = (step.revision_before ?? step.revision - 1) + 1;
  const isAt = ({ revision }) => revision >= first && revision <= step.revision;
  const refused = step.requests.filter((each) => !each.allowed).length;
  return row(
    step.revision === selected?.revision,
    () => go("history", step.revision, options),
    h(
      `span.step.${step.kind}`,
      {},
      h("span.title", {}, shortTitle(step)),
      h(
        "small",
        {},
        `#${step.revision} · ${when(step.time)}`,
        step.revision_before !== null && !options.path && tally(step),
      ),
      snapshots.filter(isAt).map((each) => h("span.badge", {}, name(each.name))),
      Boolean(step.exit_code) && h("span.badge.failed", {}, `exit ${step.exit_code}`),
      step.requests.length > refused &&
        h("span.badge", {}, plural(step.requests.length - refused, "host")),
      refused > 0 && h("span.badge.warn", {}, `${refused} refused`),
    ),
  );
}

function timeline(steps, snapshots, selected, options) {
  const rows = entries(steps, snapshots, selected, options);
  countInSight(rows);
  const older = () => {
    limit += PAGE;
    refresh();
  };
  const more = steps.length === limit && button("Show older", older, "button.more");
  return [...rows, more, !steps.length && empty("No step matches.")];
}

function detail(step, path) {
  const { revision, revision_before: before, exit_code } = step;
  const facts = [stamp(step), exit_code !== null && `exit ${exit_code}`].filter(Boolean);
  const all = path ? "all files " : ""; // Beside one path, it would read as that path's.
  const whole = h("a.link", { href: link("history", revision) }, "See the whole step");
  return [
    h(
      "header",
      {},
      back(() => go("history", null, current().options)),
      h(
        "h2",
        {},
        h(step.kind === "command" ? "span.command.mono" : "span.command", {}, visible(title(step))),
        h("small", {}, facts.join(" · ")),
      ),
      h(
        "span.actions",
        {},
        button("Snapshot", () => takeSnapshot(revision)),
        h("a.button", { href: link("compare", null, { since: revision }) }, "Changes since"),
        before !== null && button(path ? "Revert this path" : "Revert", () => revert(step, path)),
        before !== null && button(`Restore ${all}before`, () => restore(before)),
        button(`Restore ${all}after`, () => restore(revision)),
      ),
    ),
    step.requests.length > 0 && requests(step.requests),
    step.shared_with.length > 0 &&
      h("p.note", {}, `Some changes may be those of: ${step.shared_with.map(name).join(", ")}`),
    path && h("p.note", {}, `Only ${relative(path)} is shown. `, whole),
    before === null
      ? empty(step.kind === "create" ? "History starts here." : "No earlier revision is kept.")
      : changes({ step: revision }, { id: JSON.stringify([before, step.id, path]), only: path }),
  ];
}

function requests(asked) {
  const entry = ({ host, port, allowed, reason }) =>
    h(
      "li",
      {},
      h(`span.badge.${allowed ? "added" : "failed"}`, {}, allowed ? "reached" : "refused"),
      h("code", {}, port ? `${name(host)}:${port}` : name(host)),
      h("small", {}, visible(reason)),
    );
  return h(
    "details.requests",
    { open: asked.length <= MOST_REQUESTS_UNFOLDED },
    h("summary", {}, `Network: ${plural(asked.length, "server")}`),
    h("ul", {}, asked.toSorted((a, b) => a.allowed - b.allowed).map(entry)),
  );
}
