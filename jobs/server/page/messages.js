// Messages are fixed to the window, so they are never off screen. Each has a cause, and goes when that does.

import { button, byId, make, setText } from "./dom.js";

/**
 * A message stays, by its cause, until: the server answers (connection) or gives the queue (poll); another key is typed
 * (key); the form changes (form, notice); the next action or result (action); or the next job is sent (job).
 * @typedef {"connection" | "poll" | "key" | "form" | "notice" | "action" | "job"} Cause
 */

/** @type {Map<Cause, HTMLElement>} */
const shown = new Map();

/**
 * @param {Cause} cause
 * @param {string} text
 */
export function complain(cause, text) {
  let message = shown.get(cause);
  if (!message) {
    // Not button(), which would take a quick tap after one on the Cancel beneath for half of a double tap.
    const dismiss = make("button", { type: "button", onclick: () => resolved(cause), className: "quiet", ariaLabel: "Dismiss" }, "×");
    message = make("div", { className: "message" }, make("p", { role: "alert" }), dismiss);
    byId(cause === "form" ? "form-message" : "messages").append(message);
    shown.set(cause, message);
  }
  setText(message.children[0], text);
}

/** @param {Cause} cause */
export function resolved(cause) {
  shown.get(cause)?.remove();
  shown.delete(cause);
}

/**
 * Confirms a change of the form for some seconds, and offers to undo it.
 * @param {string} text
 * @param {() => unknown} undo
 */
export function confirmDone(text, undo) {
  const notice = make("div", { className: "message done", onclick: () => notice.remove() }, make("p", {}, text), button("Undo", undo, { className: "quiet" }));
  byId("notices").replaceChildren(notice);
  shown.set("notice", notice);
  setTimeout(() => notice.remove(), 8000);
}

/** @type {(error: unknown) => string} */
let explain = String;

/** @param {typeof explain} wording turns an error into a message */
export const explainWith = (wording) => (explain = wording);

/**
 * Runs something that the user asked for, and shows why if it fails.
 * @param {() => unknown} action
 */
export async function attempt(action) {
  resolved("action");
  try {
    await action();
  } catch (error) {
    if (!(error instanceof DOMException && error.name === "AbortError")) complain("action", explain(error));
  }
}
