// This file shows a run's output as it grows.

import { $, sentence, setMessage, sleep } from "./dom.js";
import { inSession } from "./session.js";

const mostCharacters = 1 << 20;
const retryAfter = 3000;
// This keeps a run that prints without a pause from taking all of the browser's time.
const pauseBetweenPieces = 200;

// These are the sequences with which a program colours a terminal or moves its cursor.
const terminalCodes = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))/g;
// A progress bar writes its line anew after each carriage return.
const lastVersionOf = (line) => line.split("\r").findLast(Boolean) ?? "";
const stepNote = /^\[kata\] step (\S+) (succeeded|failed) \(/gm;

// A run's record has its steps' outcomes only once it has ended. Until then they are read from the runner's notes.
const stepStates = new Map();

function markSteps() {
  for (const node of document.querySelectorAll("#steps[data-running] [data-step]")) {
    const state = stepStates.get(node.dataset.step);
    if (!state) continue;
    node.setAttribute("class", state);
    node.querySelector(".dim").textContent = state;
  }
}

async function whenVisible() {
  while (document.hidden) await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
}

// readPiece gives up its connection when the tab is hidden, since a browser has few for one host.
async function readPiece(source, offset) {
  await whenVisible();
  const hidden = new AbortController();
  document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
  try {
    const response = await fetch(inSession(source + "?offset=" + (offset ?? "")), { signal: hidden.signal });
    if (response.status === 401) return { error: { code: "auth_required", message: "your sign-in has ended" } };
    return await response.json();
  } catch {
    return { error: { code: "unavailable", message: "the daemon did not answer" } };
  } finally {
    hidden.abort();
  }
}

async function followOutput(section) {
  const [status, log, download] = ["p", "pre", "a"].map((tag) => section.querySelector(tag));
  const decoder = new TextDecoder();
  let offset;
  let text = "";
  let isCut = false;
  const say = (...sentences) => {
    setMessage(status, sentences.filter(Boolean).join(" "));
    status.hidden = status.textContent === "";
  };

  function append(piece) {
    const bytes = Uint8Array.from(atob(piece.data), (character) => character.charCodeAt(0));
    if (piece.offset !== (offset ?? 0)) [text, isCut] = ["", true];
    offset = piece.offset + bytes.length;
    text += decoder.decode(bytes, { stream: true });
    if (text.length > mostCharacters) [text, isCut] = [text.slice(-mostCharacters / 2), true];
    if (bytes.length === 0) return;
    const wasAtEnd = log.hidden || log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
    const plain = text.replace(terminalCodes, "").split("\n").map(lastVersionOf).join("\n");
    // Adding to what is there keeps what the reader has selected.
    if (plain.startsWith(log.textContent)) log.append(plain.slice(log.textContent.length));
    else log.textContent = plain;
    log.hidden = download.hidden = false;
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
    for (const [, step, state] of plain.matchAll(stepNote)) stepStates.set(step, state);
    markSteps();
  }

  while (section.isConnected) {
    const piece = await readPiece(section.dataset.source, offset);
    const problem = piece.error ?? piece.kept_because;
    if (!piece.error) append(piece);
    const isOver = !problem && piece.ended && offset >= piece.size;
    say(
      isCut && "This is only the end of the output.",
      piece.kept_because && "It is what the daemon has kept.",
      problem && sentence(problem.message),
      problem?.hint && sentence(problem.hint),
      piece.full && "The log is full. It gets the end of the output when the run has ended.",
      !problem && text === "" && (isOver ? "The run printed nothing." : "Nothing has been printed yet."),
    );
    // While a run goes on, what cannot be read now may be sent when it fails.
    const mayPass = problem?.code === "unavailable" || $("main[data-changing]");
    if (isOver || (problem && !mayPass)) return;
    await sleep(problem ? retryAfter : pauseBetweenPieces);
  }
}

// showOutput also allows for a run that arrives after its page was opened.
export function showOutput() {
  let followed;
  const update = () => {
    if ($("#output") && $("#output") !== followed) followOutput((followed = $("#output")));
    markSteps();
  };
  document.addEventListener("drawn", update);
  update();
}
