// A form is sent without leaving the page. If it is refused, or the daemon has a question, that shows in a dialog,
// and what was typed stays where it is.

import { $, apiMessage, parse } from "./dom.js";
import { inSession, signInWithToken } from "./session.js";

// origin is the page's form that was sent last. A dialog's form sends its fields again.
let origin;

// unsentForm returns the form with text that would be lost with the page, if there is one.
export const unsentForm = () => $("form[data-guard][data-edited]");

function showAnswer(answer) {
  const dialog = $("#dialog");
  // Text that was refused is unsent too, even if nobody typed it.
  if (answer.hasAttribute("data-refused") && origin?.id === "editor") origin.dataset.edited = "";
  dialog.close();
  dialog.replaceChildren(answer);
  dialog.showModal();
  answer.querySelector("#copy")?.addEventListener("click", async ({ target }) => {
    getSelection().selectAllChildren(answer.querySelector(".command"));
    // A browser has a clipboard only for pages that are served with TLS, or from its own machine.
    const copied = await navigator.clipboard?.writeText(getSelection().toString()).then(() => true, () => false);
    target.textContent = copied ? "Copied" : "Selected; copy it with the keyboard";
  });
}

function showProblem(title, text) {
  const answer = parse(`<section id="answer" data-refused><h2></h2><p class="problem" role="alert"></p>
    <form method="dialog" class="actions"><button id="dismiss">Close</button></form></section>`).querySelector("#answer");
  answer.querySelector("h2").textContent = title;
  answer.querySelector("p").textContent = text;
  showAnswer(answer);
}

// send reports whether the browser is on its way to another page.
async function send(action, body) {
  let response, text;
  try {
    response = await fetch(inSession(action), { method: "POST", body });
    text = await response.text();
  } catch {
    showProblem("The daemon did not answer", "It may or may not have done this. What you typed is still on the page.");
    return false;
  }
  if (response.redirected) {
    delete origin?.dataset.edited;
    if (action.endsWith("/signout")) {
      localStorage.removeItem("session");
    } else if (unsentForm()) {
      // The action leads back to this page, which is drawn in place so that the text in its other form stays.
      $("#dialog").close();
      document.dispatchEvent(new CustomEvent("acted", { detail: response.url }));
      return false;
    }
    location.assign(response.url);
    return !unsentForm();
  }
  const answer = parse(text).querySelector("#answer");
  if (response.status === 401) {
    const ended = $("#ended").content.firstElementChild.cloneNode(true);
    signInWithToken(ended.querySelector("#token"), "", () => send(action, body));
    showAnswer(ended);
  } else if (answer) {
    showAnswer(answer);
  } else {
    showProblem("That did not work", apiMessage(text) ?? `The daemon answered ${response.status}.`);
  }
  return false;
}

export function sendFormsInPlace() {
  document.addEventListener("submit", async (event) => {
    const { target: form, submitter } = event;
    if ((submitter?.getAttribute("formmethod") ?? form.getAttribute("method")) !== "post") return;
    event.preventDefault();
    if ("busy" in form.dataset) return; // this is the second click of a double click
    form.dataset.busy = "";
    if (!form.closest("dialog")) origin = form;
    document.querySelectorAll(".menu[open]").forEach((menu) => (menu.open = false));
    const action = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
    if (!(await send(action, new URLSearchParams(new FormData(form, submitter))))) delete form.dataset.busy;
  });
  document.addEventListener("input", ({ target }) => {
    if (!target.form) return;
    target.form.dataset.edited = "";
    if (target.name === "comment" && target.value.trim() === "") delete target.form.dataset.edited;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.closest("[data-guard]")?.requestSubmit();
  });
  addEventListener("beforeunload", (event) => {
    if (unsentForm()) event.preventDefault();
  });
}
