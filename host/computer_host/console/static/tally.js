// A step's count of changes, for the timeline. It is fetched once its row is in sight, one step at
// a time. The server keeps what it worked out, so the step then opens at once, however large.

import { get } from "./api.js";
import { h, plural } from "./dom.js";

const NEWEST = 10;

const tallies = new Map();
const waiting = new Set();
let isCounting = false;

const sight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    waiting[isIntersecting ? "add" : "delete"](target);
  }
  if (!isCounting) countWaiting();
});

export function tally({ revision }) {
  const element = h("span.tally", {}, tallies.get(revision));
  element.dataset.step = revision;
  return element;
}

// Call it with the timeline's rows whenever it is drawn.
export function countInSight(rows) {
  sight.disconnect();
  waiting.clear();
  for (const row of rows) {
    const element = row.querySelector(".tally:empty");
    if (element) sight.observe(element);
  }
}

async function countWaiting() {
  isCounting = true;
  for (const element of waiting) {
    waiting.delete(element);
    sight.unobserve(element);
    const step = Number(element.dataset.step);
    element.textContent = await count(step);
  }
  isCounting = false;
}

// The newest steps are what a reviewer opens first, so they are counted whatever view is shown.
let counted;
export async function countNewest(revision) {
  if (isCounting || revision === counted) return;
  [isCounting, counted] = [true, revision];
  const { steps = [] } = await get("history", { limit: NEWEST }).catch(() => ({}));
  for (const step of steps) if (step.revision_before !== null) await count(step.revision);
  await countWaiting();
}

async function count(step) {
  const found = !tallies.has(step) && (await get("changes/count", { step }).catch(() => null));
  if (found) tallies.set(step, words(found));
  return tallies.get(step);
}

function words({ total, generated, system }) {
  if (system) return `${total ? ` · ${plural(total, "change")}` : ""} · ${system}`;
  if (total === null) return " · very large";
  return total ? ` · ${plural(total, "change")}` : generated ? " · generated" : "";
}
