import { $, morph, parse } from "./dom.js";
import { unsentForm } from "./forms.js";
import { inSession } from "./session.js";

const changingEvery = 1000;
const reconnectAfter = 3000;

// follow draws the page again whenever a stream says that it may have changed.
export function follow(streamAddress, pageAddress) {
  let stream, busy, again, soon;
  const say = (state, text = state) => {
    if ($("#connection").textContent === text) return;
    $("#connection").className = state;
    $("#connection").textContent = text;
  };

  async function draw() {
    const response = await fetch(inSession(pageAddress));
    const page = parse(await response.text());
    // The page is another one now, or is somebody else's. What the user is in the middle of must not be lost for that.
    if (response.status === 401 || response.redirected || page.body.dataset.session !== document.body.dataset.session) {
      const isReplaced = response.status === 401 || page.body.dataset.session;
      if (isReplaced && !unsentForm() && !$("#dialog").open) location.replace(inSession(location.href));
      say("stale", response.status === 401 ? "signed out" : "stale");
      return;
    }
    // So it is if the form has gone from the page, as when its issue has been deleted.
    if (unsentForm() && !page.getElementById(unsentForm().getAttribute("id"))) return say("stale");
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
    await draw().catch(() => say("stale"));
    busy = false;
    if (again) redraw();
    else if ($("main[data-changing]") && !document.hidden) soon = setTimeout(redraw, changingEvery);
  }

  // A browser has few connections for one host, so a hidden tab gives up its own.
  function connect() {
    stream?.close();
    if (document.hidden) return;
    stream = new EventSource(inSession(streamAddress));
    stream.onmessage = redraw;
    stream.onerror = ({ target }) => {
      say("stale");
      if (target.readyState === EventSource.CLOSED) redraw().then(() => setTimeout(connect, reconnectAfter));
    };
  }
  document.addEventListener("visibilitychange", connect);
  connect();
}
