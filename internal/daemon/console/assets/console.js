"use strict";

const $ = (selector) => document.querySelector(selector);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Storage is kept per port, unlike cookies, so it can hold the session's path.
// With it /ui/, a bookmark or someone else's link leads into this browser's session.
function signIn(form) {
  if (location.hash.length > 1 && location.pathname === "/ui/") {
    form.elements.code.value = location.hash.slice(1);
    form.action = "/ui/" + location.search;
    history.replaceState(null, "", "/ui/");
    form.submit();
    return;
  }
  const session = localStorage.getItem("session");
  if (session && location.pathname.startsWith(session)) {
    localStorage.removeItem("session");
  } else if (session) {
    location.replace(session + location.pathname.replace(/^\/ui\/(s\/[^/]*\/)?/, "") + location.search);
  }
}

// morph makes a node like another in place, which keeps focus, selection, typing and open details.
function morph(node, model) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  if (node.matches("form[role=search]")) return;
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const key = (child) => child.nodeName + "#" + (child.getAttribute?.("id") ?? "");
  const wanted = new Set([...model.childNodes].map(key));
  for (const child of [...node.childNodes]) if (!wanted.has(key(child))) child.remove();
  let next = node.firstChild;
  for (const child of [...model.childNodes]) {
    let match = next;
    while (match && key(match) !== key(child)) match = child.id ? match.nextSibling : null;
    if (!match) {
      node.insertBefore(child, next);
      continue;
    }
    while (next !== match) {
      next = next.nextSibling;
      next.previousSibling.remove();
    }
    morph(match, child);
    next = match.nextSibling;
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

function follow(address) {
  let stream, busy, again;
  const say = (state) => {
    if ($("#connection").className !== state) $("#connection").className = $("#connection").textContent = state;
  };
  async function redraw() {
    again = busy;
    if (busy) return;
    busy = true;
    try {
      const response = await fetch(location.href);
      if (response.status === 401 || response.redirected) return location.reload();
      const main = parse(await response.text()).querySelector("main");
      if (response.ok) morph($("main"), main);
      say(response.ok ? "live" : "stale");
    } catch {
      say("stale");
    } finally {
      busy = false;
    }
    if (again) redraw();
  }
  // A browser has few connections for one host, so a hidden tab gives up its own.
  function connect() {
    stream?.close();
    if (document.hidden) return;
    stream = new EventSource(address);
    stream.onmessage = redraw;
    stream.onerror = () => {
      say("stale");
      if (stream.readyState === EventSource.CLOSED) redraw().then(() => setTimeout(connect, 5000));
    };
  }
  document.addEventListener("visibilitychange", connect);
  connect();
}

function edit(form) {
  let timer, latest = 0, unsaved = false;
  async function preview() {
    const mine = ++latest;
    const response = await fetch("preview", { method: "POST", body: new URLSearchParams(new FormData(form)) }).catch(() => null);
    const html = response?.ok && (await response.text());
    if (mine !== latest) return;
    if (html) $("#verdict").replaceChildren(...parse(html).body.childNodes);
    else $("#verdict").textContent = "The daemon did not check this text. It may be down, or the session may have ended.";
  }
  form.addEventListener("input", () => {
    unsaved = true;
    clearTimeout(timer);
    timer = setTimeout(preview, 200);
  });
  form.addEventListener("submit", () => (unsaved = false));
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  addEventListener("beforeunload", (event) => {
    if (unsaved) event.preventDefault();
  });
}

function moveRow(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const row = rows[Math.max(0, rows.indexOf(document.activeElement.closest("[data-row]")) + by)];
  const target = row?.querySelector("a, button, summary") ?? row;
  if (target && target === row) row.tabIndex = -1;
  target?.focus();
}

function listenToKeys() {
  let going = false;
  const closeMenus = (except) => document.querySelectorAll(".menu[open]").forEach((menu) => (menu.open = menu.contains(except)));
  const shortcuts = { "/": () => $("[type=search]")?.focus(), "?": () => $("#keys").showModal(), j: () => moveRow(1), k: () => moveRow(-1) };
  document.addEventListener("click", (event) => closeMenus(event.target));
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") closeMenus(null);
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
    const link = going && $(`nav [data-key="${CSS.escape(event.key)}"]`);
    const action = link ? () => link.click() : shortcuts[event.key];
    going = event.key === "g";
    if (!action) return;
    event.preventDefault();
    action();
  });
  $("#show-keys").addEventListener("click", shortcuts["?"]);
}

if ($("#signin")) {
  addEventListener("hashchange", () => signIn($("#signin")));
  signIn($("#signin"));
} else {
  const { session, live } = document.body.dataset;
  const address = new URL(location.href);
  address.searchParams.delete("done"); // so that a reload does not repeat the notice
  history.replaceState(null, "", address);
  listenToKeys();
  if (live) follow(live);
  if ($("#editor")) edit($("#editor"));
  $(".account form").addEventListener("submit", () => localStorage.removeItem("session"));
  localStorage.setItem("session", session);
}
