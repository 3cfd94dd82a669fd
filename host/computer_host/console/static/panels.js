// Opening and closing the terminal and the chat. On a narrow page, each takes the whole of it.
// A tab remembers which are open, across a reload and a change of branch.

import { $ } from "./dom.js";
import { narrow } from "./route.js";

const PANELS = ["terminal", "chat"];

export const isOpen = (panel) => !$(panel).hidden;

function setOpen(panel, open) {
  if (open) showMain();
  $(panel).hidden = !open;
  $(`toggle-${panel}`).ariaPressed = open;
  sessionStorage.setItem(`open ${panel}`, open);
  if (open) $(panel).dispatchEvent(new Event("opened"));
}

// Opens a panel, unless the user has closed it.
export function suggest(panel) {
  if (sessionStorage.getItem(`open ${panel}`) === null) setOpen(panel, true);
}

export function showMain() {
  if (narrow.matches) for (const panel of PANELS) setOpen(panel, false);
}

for (const panel of PANELS) $(`toggle-${panel}`).onclick = () => setOpen(panel, !isOpen(panel));
for (const panel of PANELS) {
  if (sessionStorage.getItem(`open ${panel}`) === "true") setOpen(panel, true);
}
$("views").addEventListener("click", showMain);
narrow.addEventListener("change", showMain);
