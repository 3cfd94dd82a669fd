// The workspace's skills, and the folders that fail to be one.

import { get, request } from "./api.js";
import { button, card, dialog, empty, field, h, name, visible } from "./dom.js";
import { remove } from "./plans.js";
import { link } from "./route.js";

export async function skillsView() {
  const skills = (await Promise.all([get("skills/faults"), get("skills")])).flat();
  const none = "No skills yet. A skill teaches the agent a task.";
  return {
    toolbar: [null, () => [h("h1", {}, "Skills"), button("Add skill", add, "button.primary")]],
    detail: [skills, () => (skills.length ? skills.map(entry) : empty(none))],
  };
}

function entry(skill) {
  const fault =
    skill.fault && h("span.problem", {}, `The agent is not offered it: ${visible(skill.fault)}`);
  return card(
    name(skill.name),
    fault ?? visible(skill.description),
    h("a.button", { href: link("files", fault ? skill.path : `${skill.path}/SKILL.md`) }, "Open"),
    button("Delete", () => remove(skill.path, "Delete this skill?")),
  );
}

function add() {
  const fields = [
    field("Name", "name", "input", { placeholder: "release-notes" }),
    field("Description", "description", "input", {
      placeholder: "What it does, and when to use it",
    }),
    field("Instructions", "instructions", "textarea", { rows: 8 }),
  ];
  return dialog("Add a skill", fields, "Add", (json) => request("POST", "skills", { json }));
}
