import { $, apiMessage, morph, parse } from "./dom.js";
import { unsentForm } from "./forms.js";
import { inSession } from "./session.js";

const changingEvery = 1000;
const reconnectAfter = 3000;
// A stream has a message every 20 seconds at the least, so one that is silent for longer has a frozen daemon.
const longestSilence = 30000;

const noAnswer = "The daemon does not answer.";
const heldForText = "Something has changed that would remove what you are typing.";

// follow draws the page again whenever a stream says that it may have changed.
export function follow(streamAddress, pageAddress) {
  let stream, busy, again, soon, silence;

  // say takes the reason if the page is no longer kept up to date.
  function say(state, why) {
    const banner = why ? `${why} This page shows how things were at ${$("main").dataset.drawn}.` : "";
    if ($("#connection").textContent === state && $("#stale").textContent === banner) return;
    $("#connection").className = why ? "stale" : "live";
    $("#connection").textContent = state;
    $("#stale").textContent = banner;
    $("#stale").hidden = !why;
  }

  async function draw() {
    const response = await fetch(inSession(pageAddress));
    const text = await response.text();
    const page = parse(text);
    // The page is another one now, or is somebody else's. What the user is in the middle of must not be lost for that.
    if (response.status === 401 || response.redirected || page.body.dataset.session !== document.body.dataset.session) {
      const isReplaced = response.status === 401 || page.body.dataset.session;
      if (isReplaced && !unsentForm() && !$("#dialog").open) location.replace(inSession(location.href));
      if (response.status === 401) return say("signed out", "Your sign-in has ended.");
      return say("stale", isReplaced ? heldForText : (apiMessage(text) ?? noAnswer));
    }
    // So it is if the form has gone from the page, as when its issue has been deleted.
    if (unsentForm() && !page.getElementById(unsentForm().getAttribute("id"))) return say("stale", heldForText);
    morph($("#projects"), page.querySelector("#projects"));
    morph($("main"), page.querySelector("main"));
    document.title = page.title;
    document.dispatchEvent(new Event("drawn"));
    say("live");
  }

  async function redraw() {
    again = busy;
    if (busy) return;
    busy = true;
    clearTimeout(soon);
    await draw().catch(() => say("stale", noAnswer));
    busy = false;
    if (again) redraw();
    else if ($("main[data-changing]") && !document.hidden) soon = setTimeout(redraw, changingEvery);
  }

  // A browser has few connections for one host, so a hidden tab gives up its own.
  function connect() {
    stream?.close();
    clearTimeout(silence);
    if (document.hidden) return;
    stream = new EventSource(inSession(streamAddress));
    stream.onmessage = () => {
      clearTimeout(silence);
      silence = setTimeout(() => say("stale", noAnswer), longestSilence);
      redraw();
    };
    // The page's own answer says what is wrong.
    stream.onerror = ({ target }) => {
      clearTimeout(silence);
      const isClosed = target.readyState === EventSource.CLOSED;
      redraw().then(() => isClosed && setTimeout(connect, reconnectAfter));
    };
  }
  document.addEventListener("acted", ({ detail }) => {
    pageAddress = detail;
    redraw();
  });
  document.addEventListener("visibilitychange", connect);
  connect();
}
