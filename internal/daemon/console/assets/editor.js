// The daemon maps the editor's fields to its JSON and back, so this file only copies what a preview answers.

import { $, parse } from "./dom.js";
import { inSession } from "./session.js";

const previewAfter = 200;

// showRelevant hides each field whose data-if names a choice, and values that this does not have.
function showRelevant(form) {
  for (const label of form.querySelectorAll("[data-if]")) {
    const [name, ...values] = label.dataset.if.split(" ");
    label.hidden = !values.includes(form.elements[name].value);
  }
}

// copyIn leaves alone the field that is being typed in. It also leaves those that are hidden, so that they still have
// their text if the user changes back.
function copyIn(form, { fields, definition }) {
  if (definition) form.elements.definition.value = definition;
  if (!fields) return;
  const shown = new URLSearchParams(fields);
  for (const name of ["when", "work"]) form.elements[name].value = shown.get(name);
  showRelevant(form);
  for (const [name, value] of [...shown]) {
    const field = form.elements[name];
    if (field !== document.activeElement && !field.closest("[hidden]")) field.value = value;
    shown.set(name, field.value);
  }
  form.elements.shown.value = shown;
}

export function edit(form) {
  let timer;
  let edits = 0;
  async function preview() {
    const previewed = edits;
    const request = { method: "POST", body: new URLSearchParams(new FormData(form)) };
    const response = await fetch(inSession("preview"), request).catch(() => null);
    const verdict = response?.ok && parse(await response.text()).body.firstElementChild;
    if (previewed !== edits) return;
    if (verdict) {
      copyIn(form, verdict.dataset);
      $("#verdict").replaceChildren(verdict);
    } else if (response?.status === 401) {
      $("#verdict").textContent = "Your sign-in has ended. Save, and you can sign in again without losing this text.";
    } else {
      $("#verdict").textContent = "The daemon did not check this text. It may be down.";
    }
  }
  const previewSoon = () => {
    edits++;
    clearTimeout(timer);
    timer = setTimeout(preview, previewAfter);
  };
  form.addEventListener("input", () => {
    showRelevant(form);
    previewSoon();
  });
  $("#dialog").addEventListener("close", previewSoon);
  showRelevant(form);
}
