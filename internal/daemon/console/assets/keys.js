import { $ } from "./dom.js";

function moveRow(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const row = rows[Math.max(0, rows.indexOf(document.activeElement.closest("[data-row]")) + by)];
  const target = row?.querySelector("a, button, summary") ?? row;
  if (target && target === row) row.tabIndex = -1;
  target?.focus();
}

export function listenToKeys() {
  let going = false;
  const closeMenus = (except) => document.querySelectorAll(".menu[open]").forEach((menu) => (menu.open = menu.contains(except)));
  const shortcuts = {
    "/": () => $("[type=search]")?.focus(),
    "?": () => $("#keys").showModal(),
    j: () => moveRow(1),
    k: () => moveRow(-1),
  };
  document.addEventListener("click", (event) => closeMenus(event.target));
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") closeMenus(null);
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select, dialog *")) return;
    const link = going && $(`nav [data-key="${CSS.escape(event.key)}"]`);
    const action = link ? () => link.click() : shortcuts[event.key];
    going = event.key === "g";
    if (!action) return;
    event.preventDefault();
    action();
  });
  $("#show-keys").addEventListener("click", shortcuts["?"]);
}
