// Starts the page, and keeps it up to date.

import { events, get } from "./api.js";
import { branchesView, drawSwitch } from "./branches.js";
import { drawChat } from "./chat.js";
import { compareView } from "./compare.js";
import { conflictsView } from "./conflicts.js";
import { $, draw, h, name, sleep, visible } from "./dom.js";
import { filesView } from "./files.js";
import { historyView } from "./history.js";
import { jobsView } from "./jobs.js";
import { showMain } from "./panels.js";
import { branch, current, narrow, pageOf, replace } from "./route.js";
import { skillsView } from "./skills.js";
import { snapshotsView } from "./snapshots.js";
import { countNewest } from "./tally.js";
import { drawTerminal } from "./terminal/panel.js";

// A view takes the address's item and options, and gives [data, render] for each of its panes.
// With `chosen`, it says which item it showed when the address had none.
const VIEWS = {
  files: filesView,
  history: historyView,
  compare: compareView,
  snapshots: snapshotsView,
  branches: branchesView,
  conflicts: conflictsView,
  jobs: jobsView,
  skills: skillsView,
};
const PANES = ["toolbar", "list", "detail"];
// These can change with no change to a file.
const POLLED = ["history", "compare", "snapshots", "branches", "jobs"];

function route() {
  const found = current();
  return Object.hasOwn(VIEWS, found.view) ? found : { ...found, view: "files" };
}

let [asked, shown] = [0, 0];
async function drawView() {
  const [{ hash }, turn] = [location, ++asked];
  const { view, item, options } = route();
  const panes = await VIEWS[view](item, options).catch((error) => {
    if (error.isLost && shown) return null; // The banner says why. What is shown stays.
    return { detail: [error.message, () => h("p.empty.problem", {}, visible(error.message))] };
  });
  if (!panes || hash !== location.hash || turn < shown) return;
  shown = turn;
  // The address keeps the choice, or the next arrival would take the reader's place.
  if (panes.chosen != null && !narrow.matches) replace(view, panes.chosen, options);
  $("view").className = panes.list && !(panes.isDetail ?? item) ? "listing" : "";
  for (const each in VIEWS) $(`nav-${each}`).ariaCurrent = each === view ? "page" : null;
  for (const pane of PANES) {
    const [data, render] = panes[pane] ?? [null, () => []];
    draw($(pane), [view, data], render);
  }
}

let seen;
async function drawOverview() {
  try {
    const overview = await get("workspace");
    document.title = `${name(overview.name)} · computerd`;
    $("workspace").textContent = name(overview.name);
    $("status").textContent = `Revision ${overview.revision}`;
    $("conflict-count").textContent = overview.conflicts || "";
    $("job-count").textContent = overview.running_jobs || "";
    draw($("banner"), null, () => []);
    drawSwitch(overview);
    // While a command is writing, each count would be out of date before it was done.
    if (!seen || seen === JSON.stringify(overview)) countNewest(overview.revision);
    return JSON.stringify(overview);
  } catch (error) {
    const wayOut = branch && !error.isLost && h("a", { href: pageOf() }, "Leave this branch");
    draw($("banner"), error.message, () => [visible(error.message), " ", wayOut]);
    return null;
  }
}

// One refresh at a time, however fast changes come.
let stale = false;
let refreshing = false;
async function refresh() {
  stale = true;
  if (refreshing) return;
  refreshing = true;
  while (stale) {
    stale = false;
    [seen] = await Promise.all([drawOverview(), drawView()]);
    await sleep(150);
  }
  refreshing = false;
}

// A browser has six connections to a server, so a hidden tab gives up its stream.
let watching;
async function watch() {
  watching?.abort();
  if (document.hidden) return;
  const { signal } = (watching = new AbortController());
  while (!signal.aborted) {
    try {
      for await (const _ of events("GET", "events", { signal })) refresh();
    } catch {
      // The banner says why.
    }
    await sleep(2000);
  }
}

async function poll() {
  for (;;) {
    drawChat();
    drawTerminal();
    await sleep(1500);
    while (document.hidden) await sleep(300);
    if (refreshing) continue;
    if ((await drawOverview()) !== seen) refresh();
    else if (seen && POLLED.includes(route().view)) await drawView();
  }
}

addEventListener("stale", refresh);
addEventListener("hashchange", () => {
  $("detail").scrollTop = 0;
  showMain();
  drawView();
});
document.addEventListener("visibilitychange", watch);
refresh();
watch();
poll();
