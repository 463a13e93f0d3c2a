// Storage is kept per port, unlike cookies, so it can hold the session's path.
// With it /ui/, a bookmark or someone else's link leads into this browser's session.

import { $, parse, sentence } from "./dom.js";

const sessionPrefix = /^\/ui\/(s\/[^/]*\/)?/;

export const rememberSession = (path) => localStorage.setItem("session", path);

// inSession moves an address into the browser's present session, which a sign-in in another tab may have replaced.
export function inSession(address) {
  const url = new URL(address, document.baseURI);
  const session = localStorage.getItem("session");
  if (session) url.pathname = url.pathname.replace(sessionPrefix, session);
  return url;
}

// redeem opens the session of a link, and returns the address of a page in it.
async function redeem(code, page, search = "") {
  const response = await fetch("/ui/" + search, { method: "POST", body: new URLSearchParams({ code, page }) });
  if (!response.redirected) {
    const refusal = await response.text();
    throw new Error(parse(refusal).querySelector("#why")?.textContent ?? `The daemon answered ${response.status}.`);
  }
  rememberSession(new URL(response.url).pathname.match(sessionPrefix)[0]);
  return response.url;
}

async function askForLink(pasted) {
  const token = pasted.trim().replace(/^Bearer\s+/i, "").replace(/^["']|["']$/g, "");
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token. A token is one word that starts with kata_.");
  const response = await fetch("/api/v1/console/links", { method: "POST", headers: { Authorization: "Bearer " + token } });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(sentence(reply.error?.message ?? `the daemon answered ${response.status}`));
  return reply.path.split("#")[1];
}

function showProblem(form, error) {
  const problem = form.querySelector(".problem");
  $("#why")?.remove();
  problem.textContent = error instanceof TypeError ? "The daemon cannot be reached." : error.message;
  problem.hidden = false;
}

// signInWithToken makes a form sign in with what is pasted into it, and then calls back with the address of a page.
export function signInWithToken(form, page, signedIn) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    button.disabled = true;
    try {
      signedIn(await redeem(await askForLink(form.querySelector("input").value), page));
    } catch (error) {
      showProblem(form, error);
    }
    button.disabled = false;
  });
}

export function runSignInPage() {
  const form = $("#token");
  const page = location.pathname.replace(sessionPrefix, "");
  signInWithToken(form, page && page + location.search, (address) => location.replace(address));

  async function enter() {
    const session = localStorage.getItem("session");
    if (location.hash.length > 1 && location.pathname === "/ui/") {
      const { hash, search } = location;
      history.replaceState(null, "", "/ui/");
      await redeem(hash.slice(1), "", search).then((address) => location.replace(address), (error) => showProblem(form, error));
    } else if (session && !location.pathname.startsWith(session)) {
      location.replace(inSession(location.href));
    } else {
      localStorage.removeItem("session");
      form.querySelector("input").focus();
    }
  }
  addEventListener("hashchange", enter);
  enter();
}
