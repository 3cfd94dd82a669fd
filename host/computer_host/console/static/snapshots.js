// Named revisions.

import { get, post, request } from "./api.js";
import { button, card, dialog, empty, field, h, name, when } from "./dom.js";
import { restore } from "./plans.js";
import { link } from "./route.js";

export async function snapshotsView() {
  const snapshots = (await get("snapshots")).reverse();
  const none = "No snapshots. A snapshot names a revision, and keeps it for as long as it lasts.";
  return {
    toolbar: [
      null,
      () => [
        h("h1", {}, "Snapshots"),
        button("New snapshot", () => takeSnapshot(), "button.primary"),
      ],
    ],
    detail: [snapshots, () => (snapshots.length ? snapshots.map(entry) : empty(none))],
  };
}

function entry(snapshot) {
  const { revision, time } = snapshot;
  return card(
    name(snapshot.name),
    [h("a.link", { href: link("history", revision) }, `Revision ${revision}`), ` · ${when(time)}`],
    h("a.button", { href: link("compare", null, { since: snapshot.name }) }, "Changes since"),
    button("Restore", () => restore(revision, name(snapshot.name))),
    button("Delete", () => remove(snapshot)),
  );
}

export function takeSnapshot(at) {
  const title = at === undefined ? "Keep the newest revision" : `Keep revision ${at}`;
  return dialog(title, field("Name", "name"), "Save", async (values) => {
    const query = { name: values.name.trim(), at };
    await post("snapshots", query).catch((error) => {
      if (error.status !== 409) throw error;
      const text = ({ revision }) => `It names revision ${revision}, which may then be collected.`;
      confirmOn(query.name, "Replace this snapshot?", text, "Replace", (revision) =>
        post("snapshots", { ...query, replace: true, revision }),
      );
    });
  });
}

function remove(snapshot) {
  const text = ({ revision }) =>
    `No file changes. Revision ${revision} may then be collected like any other.`;
  return confirmOn(snapshot.name, `Delete ${name(snapshot.name)}?`, text, "Delete", (revision) =>
    request("DELETE", "snapshots", { query: { name: snapshot.name, revision } }),
  );
}

// `act` is given the revision that the snapshot was said to name.
function confirmOn(snapshot, question, text, verb, act) {
  let shown;
  const content = async () => {
    shown = (await get("snapshots")).find((each) => each.name === snapshot);
    if (!shown) throw new Error("It has been deleted.");
    return h("p", {}, text(shown));
  };
  return dialog(question, content, verb, () => act(shown.revision));
}
