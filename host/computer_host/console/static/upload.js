// Uploading files and folders: one question, one request and one step, however many there are.

import { get, post, request } from "./api.js";
import { button, dialog, h, name, notify, plural, visible } from "./dom.js";
import { tar } from "./tar.js";

const MOST_NAMED = 200;

export const uploadPicked = (files, into) =>
  upload(
    files.map((file) => ({ path: file.name, file })),
    into,
  );

export async function uploadDropped(entries, into) {
  const members = [];
  const promised = (call) => new Promise(call);
  async function visit(entry, path) {
    try {
      if (entry.isFile) {
        const file = await promised((...ends) => entry.file(...ends));
        await file.slice(0, 1).arrayBuffer(); // One that cannot be read would fail the request.
        return members.push({ path, file });
      }
      members.push({ path });
      const reader = entry.createReader();
      for (let batch; (batch = await promised((...ends) => reader.readEntries(...ends))).length;) {
        await Promise.all(batch.map((child) => visit(child, `${path}/${child.name}`)));
      }
    } catch {
      members.push({ path, isUnreadable: true });
    }
  }
  for (const entry of entries) await visit(entry, entry.name);
  await upload(members, into);
}

async function upload(members, into) {
  const unreadable = members.filter((each) => each.isUnreadable);
  const readable = members.filter((each) => !each.isUnreadable);
  const { revision } = await get("workspace");
  const found = await withExisting(readable, into, revision);
  const chosen = await settleClashes(found);
  if (!chosen) return;
  const notice = notify(`Uploading ${plural(chosen.length, "item")}…`, "div.notice", Infinity);
  const failure = await send(chosen, into, revision).catch((error) => error);
  notice.remove();
  // An agent may have written some of these names since they were looked up.
  if (failure?.status === 409 && (await get("workspace")).revision > revision) {
    return upload([...chosen, ...unreadable], into);
  }
  if (failure) {
    // A large upload is stored in parts, so some of it may have come.
    const now = await withExisting(chosen, into).catch(() => chosen);
    const missing = now.filter((each, index) => !each.existing || clashes(chosen[index]));
    const content = [
      h("p.problem", {}, visible(failure.message)),
      ...listing("Missing, or not replaced", [...missing, ...unreadable]),
    ];
    const retry = () => void upload(members, into);
    await dialog("The upload failed", content, "Try again", retry);
  } else if (unreadable.length) {
    await dialog("The rest is uploaded", listing("The browser could not read", unreadable), "Done");
  }
}

async function withExisting(members, into, at) {
  const paths = members.map(({ path }) => `${into}/${path}`);
  const found = await post("files/existing", { at }, paths);
  // A folder replaces a link, so what the link leads to is not in the way of the folder's files.
  const links = members.filter((_, index) => found[index]?.kind === "symlink");
  const isBeyondLink = ({ path }) => links.some((each) => path.startsWith(`${each.path}/`));
  return members.map((each, index) => ({
    ...each,
    existing: isBeyondLink(each) ? null : found[index],
  }));
}

const clashes = ({ file, existing }) => existing && (file || existing.kind !== "directory");

// The members to send, or null if the user cancels.
async function settleClashes(members) {
  const taken = members.filter(clashes);
  if (!taken.length) return members;
  let chosen = null;
  const isSpared = ({ path }) =>
    taken.some((each) => !each.file && path.startsWith(`${each.path}/`));
  const rest = members.filter((each) => !clashes(each) && !isSpared(each));
  const skip = button("Skip these, and upload the rest", () => {
    chosen = rest;
    skip.closest("dialog").close();
  });
  const content = [
    ...listing("Already here", taken),
    taken.some(({ existing }) => existing.target !== null) &&
      h("p.risk", {}, "A link is itself replaced. What it leads to stays as it is."),
    h("p", {}, "History keeps the old versions."),
    rest.some((each) => !each.existing) && skip,
  ];
  await dialog("Replace what is here?", content, "Replace", () => (chosen = members));
  return chosen;
}

// The server replaces nothing that has been written since `revision`.
async function send(members, into, revision) {
  // A lone file's step has its name. But writing it would follow a link, as unpacking does not.
  if (members.length === 1 && members[0].file && members[0].existing?.kind !== "symlink") {
    const [{ path, file }] = members;
    const query = { path: `${into}/${path}`, revision };
    await request("PUT", "files/content", { query, body: file });
  } else if (members.length) {
    // A browser does not say what is executable, so what is replaced keeps its mode.
    const modeOf = ({ file, existing }) =>
      existing?.kind === (file ? "file" : "directory") ? existing.mode : file ? 0o644 : 0o755;
    const body = tar(members.map((each) => ({ ...each, mode: modeOf(each) })));
    await request("PUT", "files/archive", { query: { path: into, revision }, body });
  }
}

function listing(heading, members) {
  const label = ({ path, existing }) =>
    name(existing?.target ? `${path}, a link to ${existing.target}` : path);
  const paths = members.map(label).sort();
  const more = paths.length - MOST_NAMED;
  const entries = paths.slice(0, MOST_NAMED).map((path) => h("li", {}, h("code", {}, path)));
  return [
    h("b", {}, `${heading}: ${paths.length.toLocaleString()}`),
    h("ul.plan", {}, entries, more > 0 && h("li", {}, `and ${more.toLocaleString()} more`)),
  ];
}
