// Jobs, step by step.

import { address, get, pointAt, request } from "./api.js";
import { back, button, dialog, empty, h, row, visible, when } from "./dom.js";
import { markdown } from "./markdown.js";
import { go, link } from "./route.js";

const badge = ({ status }) => h(`span.badge.${status}`, {}, status);
const label = (job) => h("small", {}, `${job.kind} · ${when(job.started * 1000)}`);

export async function jobsView(item) {
  const jobs = await get("jobs");
  const toolbar = [null, () => h("h1", {}, "Jobs")];
  const selected = item ? jobs.find(({ id }) => id === item) : jobs[0];
  if (!jobs.length) {
    const text = "No jobs yet. A browser agent's jobs show here, with a screenshot of each step.";
    return { toolbar, detail: [null, () => empty(text)] };
  }
  const entry = (job) =>
    row(
      job === selected,
      () => go("jobs", job.id),
      h("span", {}, h("span.title", {}, visible(job.title)), label(job), badge(job)),
    );
  const log = selected && (await get(`jobs/${selected.id}`));
  return {
    chosen: selected?.id,
    isDetail: Boolean(item && log),
    toolbar,
    list: [[jobs, selected], () => jobs.map(entry)],
    detail: [log, () => (log ? detail(log) : empty("This job has been removed."))],
  };
}

function detail({ job, steps, markdown: trees }) {
  const prose = (key, classes = "") => trees[key] && h(`div.prose${classes}`, {}, markdown(trees[key]));
  const step = ({ number, text, is_error, screenshot, time }) =>
    h(
      "li",
      {},
      prose(number) ?? h(is_error ? "p.problem" : "p", {}, visible(text)),
      h("small", {}, `after ${(time - job.started).toFixed(1)} s`),
      screenshot && picture(screenshot),
    );
  return [
    h(
      "header",
      {},
      back(() => go("jobs")),
      h("h2", {}, visible(job.title), label(job)),
      badge(job),
      job.status !== "running" && button("Remove", () => remove(job)),
    ),
    prose("result", ".result.completed") ??
      (job.result && h(`p.result.${job.status}`, {}, visible(job.result))),
    h("ol.steps", {}, steps.map(step)),
  ];
}

function picture(path) {
  const onerror = () => anchor.replaceWith(h("small", {}, "Its screenshot is gone."));
  const image = h("img", { alt: "Screenshot", onerror });
  pointAt(image, address("files/content", { path }));
  const anchor = h("a", { href: link("files", path) }, image);
  return anchor;
}

function remove({ id }) {
  const content = h("p", {}, "Its log is discarded. Its screenshots stay in the workspace.");
  return dialog("Remove this job?", content, "Remove", async () => {
    await request("DELETE", `jobs/${id}`);
    go("jobs");
  });
}
