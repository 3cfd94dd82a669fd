// Opening and closing the terminal and the chat. On a narrow page, each takes the whole of it.

import { $ } from "./dom.js";
import { narrow } from "./route.js";

const PANELS = ["terminal", "chat"];

export const isOpen = (panel) => !$(panel).hidden;

export function setOpen(panel, open) {
  if (open) showMain();
  $(panel).hidden = !open;
  $(`toggle-${panel}`).ariaPressed = open;
  if (open) $(panel).dispatchEvent(new Event("opened"));
}

export function showMain() {
  if (narrow.matches) for (const panel of PANELS) setOpen(panel, false);
}

for (const panel of PANELS) $(`toggle-${panel}`).onclick = () => setOpen(panel, !isOpen(panel));
$("views").addEventListener("click", showMain);
narrow.addEventListener("change", showMain);
