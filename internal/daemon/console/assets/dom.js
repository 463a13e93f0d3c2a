export const $ = (selector) => document.querySelector(selector);

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");

// A form that somebody is filling in keeps its hidden fields too, since those say what it was showing.
const belongsToUser = "form[role=search], form[data-edited], form[data-busy], form:has(input:focus), [data-own]";

// morph makes a node like another in place, which keeps focus, selection, typing and open details.
export function morph(node, model) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  if (node.isEqualNode(model) || node.matches(belongsToUser)) return;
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
    while (match && key(match) !== key(child)) match = child.getAttribute?.("id") ? match.nextSibling : null;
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

// setMessage shows as code what a message has between backquotes.
export function setMessage(element, message) {
  const asCode = (text) => Object.assign(document.createElement("code"), { textContent: text });
  element.replaceChildren(...message.split(/`([^`]+)`/).map((text, i) => (i % 2 ? asCode(text) : text)));
}

// apiMessage reads a refusal that did not reach the console, such as that of a cluster without a leader.
export function apiMessage(text) {
  try {
    return sentence(JSON.parse(text).error.message);
  } catch {
    return undefined;
  }
}
