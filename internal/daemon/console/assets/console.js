// This file starts what each page needs.

import { $ } from "./dom.js";
import { edit } from "./editor.js";
import { sendFormsInPlace } from "./forms.js";
import { listenToKeys } from "./keys.js";
import { follow } from "./live.js";
import { showOutput } from "./output.js";
import { rememberSession, runSignInPage } from "./session.js";

if ($("#signin")) {
  runSignInPage();
} else {
  const { session, live } = document.body.dataset;
  const address = new URL(location.href);
  rememberSession(session);
  sendFormsInPlace();
  listenToKeys();
  // A live page goes on asking for its notice, so that this stays for as long as it is true.
  if (live) follow(live, address.href);
  if ($("#editor")) edit($("#editor"));
  showOutput();
  address.searchParams.delete("done"); // so that a reload does not repeat the notice
  history.replaceState(null, "", address);
  // A page that the browser has kept for Back would show what is no longer so.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}
