// Browsing, previewing, uploading and sharing files.

import { address, get, pointAt, post } from "./api.js";
import {
  $,
  back,
  button,
  dialog,
  empty,
  h,
  name,
  relative,
  reporting,
  row,
  size,
  visible,
  when,
} from "./dom.js";
import { remove } from "./plans.js";
import { downloadLink, isImage, picture, showPreview } from "./preview.js";
import { go, link, refresh } from "./route.js";
import { uploadDropped, uploadPicked } from "./upload.js";

const ROOT = "/workspace";
const PAGE = 500;
const OPENS = /\.(pdf|mp3|wav|mp4|webm)$/i;

let folder = ROOT;
let limit = PAGE;

const parent = (path) => path.slice(0, path.lastIndexOf("/"));

export async function filesView(item) {
  const path = item || ROOT;
  const found = await get("files/stat", { path, follow: false }).catch((error) => error);
  if (found.isLost) throw found;
  const isFolder = found.kind === "directory";
  const listing = await nearestListing(isFolder ? path : parent(path));
  folder = listing.path;
  return {
    isDetail: !isFolder,
    toolbar: [folder, toolbar],
    list: [[listing, path], () => entries(listing, path)],
    detail: isFolder
      ? [null, () => empty("Choose a file to see it, or drop files here to upload them.")]
      : await detail(path, found),
  };
}

// The folder that was open may have been removed.
async function nearestListing(path) {
  if (!path.startsWith(`${ROOT}/`)) return get("files", { limit });
  return get("files", { path, limit }).catch((error) => {
    if (!error.status) throw error;
    return nearestListing(parent(path));
  });
}

function toolbar() {
  const names = folder.split("/").slice(1);
  const crumb = (each, index) =>
    h("a", { href: link("files", `/${names.slice(0, index + 1).join("/")}`) }, name(each));
  return [
    h("h1.crumbs", {}, names.map(crumb)),
    folder !== ROOT && button("Delete folder", () => removeHere(folder)),
    folder !== ROOT && past(folder),
    download("Download folder", folder),
    button("Upload", () => $("picker").click(), "button.primary"),
  ];
}

function entries({ path, entries, total }, selected) {
  const entry = (each) =>
    row(
      each.path === selected,
      () => go("files", each.path),
      h(`span.entry.${each.kind}`, {}, name(each.name)),
      h("small", {}, { file: size(each.size), symlink: "link" }[each.kind]),
    );
  const more = () => {
    limit += 4 * PAGE;
    refresh();
  };
  return [
    path !== ROOT &&
      row(false, () => go("files", parent(path)), h("span.entry.directory", {}, "..")),
    ...entries.map(entry),
    !total && empty("This folder is empty."),
    total > entries.length && button(`Show more of ${total.toLocaleString()}`, more, "button.more"),
  ];
}

const heading = (path, facts, ...actions) =>
  h(
    "header",
    {},
    back(() => go("files", parent(path))),
    h("h2", {}, name(path.split("/").pop()), h("small", {}, facts)),
    actions,
    past(path),
  );

async function detail(path, found) {
  if (found instanceof Error) {
    return [
      [path, found.message],
      () => [heading(path), h("p.empty.problem", {}, visible(found.message))],
    ];
  }
  if (found.kind === "symlink") return linkDetail(path);
  const preview = isImage(path) ? null : await get("files/preview", { path });
  const facts = [size(found.size), preview?.encoding, when(found.mtime_ns / 1e6)];
  // The version makes a changed image load again.
  const src = address("files/content", { path, version: `${found.mtime_ns}-${found.size}` });
  const render = () => [
    heading(
      path,
      facts.filter(Boolean).join(" · "),
      OPENS.test(path) && pointAt(h("a.button", { target: "_blank" }, "Open"), src),
      download("Download", path),
      button("Share", () => share(path)),
      deleting(path),
    ),
    preview ? showPreview(preview) : picture(src, path),
  ];
  return [[path, found, preview], render];
}

// A link is shown as itself, so that Delete means the link and not what it leads to.
async function linkDetail(path) {
  const { target } = await get("files/link", { path });
  const end = await get("files/stat", { path }).catch((error) => ({ problem: error.message }));
  const render = () => [
    heading(path, `A link to ${name(target)}`, deleting(path)),
    empty(
      end.path
        ? h("a.link", { href: link("files", end.path) }, `Open ${relative(end.path)}`)
        : visible(end.problem),
    ),
  ];
  return [[path, target, end.path], render];
}

const download = (label, path) =>
  downloadLink(address("files/content", { path, enclose: true }), label, "a.button");

const past = (path) => h("a.button", { href: link("history", null, { path }) }, "History");

const deleting = (path) => button("Delete", () => removeHere(path));

const removeHere = (path) => remove(path, "Delete this?", () => go("files", parent(path)));

async function share(path) {
  const { url } = await post("shares", { path });
  const onfocus = ({ target }) => target.select();
  const content = [
    h("p", {}, `This gives a copy of ${relative(path)} as it is now, for a day, with no token.`),
    h("input", { value: url, readOnly: true, ariaLabel: "Link", onfocus }),
  ];
  await dialog("Share link", content, "Done");
}

$("picker").onchange = reporting(({ target }) => {
  const files = [...target.files];
  target.value = "";
  return uploadPicked(files, folder);
});

const carriesFiles = (event) => event.dataTransfer.types.includes("Files");

addEventListener("dragover", (event) => carriesFiles(event) && event.preventDefault());
addEventListener("drop", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  const dropped = Array.from(event.dataTransfer.items, (item) => item.webkitGetAsEntry());
  go("files", folder);
  reporting(uploadDropped)(dropped.filter(Boolean), folder);
});
