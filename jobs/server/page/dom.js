// Helpers for the document. Text enters it only as text nodes and properties, never as markup.

/**
 * Makes an element. A property with a hyphen in its name is set as an attribute.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> & {[attribute: `${string}-${string}`]: string}} properties
 * @param {...(Node | string | false | undefined)} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, String(value));
    else Object.assign(element, { [name]: value });
  }
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/**
 * Finds an element of index.html.
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement))) throw new Error(`index.html has no such #${id}`);
  return /** @type {T} */ (element);
}

/**
 * Makes a button that ignores the second click of a double click, which may have been meant for what was there before.
 * @param {string} text
 * @param {() => unknown} action
 * @param {Parameters<typeof make<"button">>[1]} properties
 */
export function button(text, action, properties = {}) {
  return make("button", { type: "button", onclick: (event) => event.detail < 2 && action(), ...properties }, text);
}

/**
 * Leaves equal text alone, so that a selection in it stays and a screen reader does not repeat it.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Gives a parent these children. Those that it has already stay attached, and so keep the focus.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * Shows a file, and frees the one before it.
 * @param {HTMLImageElement | HTMLMediaElement} element
 * @param {Blob | undefined} blob
 */
export function setSource(element, blob) {
  URL.revokeObjectURL(element.src);
  if (blob) element.src = URL.createObjectURL(blob);
  else element.removeAttribute("src");
}

/**
 * Frees the files that an element and those in it show.
 * @param {Element} parent
 */
export function freeSources(parent) {
  for (const element of parent.querySelectorAll("[src]")) URL.revokeObjectURL(element.getAttribute("src") ?? "");
}

/**
 * A phone shows one of the three panels at a time. A wide window shows them all.
 * @param {string} name create, result or gallery
 */
export function showPanel(name) {
  document.body.dataset.panel = name;
  for (const tab of byId("tabs").querySelectorAll("button")) tab.ariaCurrent = String(tab.value === name);
  for (const video of document.querySelectorAll("video")) if (!video.offsetParent) video.pause();
}

/**
 * Shows a modal dialog, and gives the value of the button that closed it, or "" for Escape.
 * @param {HTMLDialogElement} dialog
 * @returns {Promise<string>}
 */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

/**
 * Asks a question, and gives the index of the answer, or -1 if the user cancels.
 * @param {string} question
 * @param {string[]} answers
 */
export async function choose(question, answers) {
  setText(byId("question-text"), question);
  const buttons = answers.map((answer, i) => make("button", { value: String(i), className: i ? "" : "main" }, answer));
  byId("answers").replaceChildren(...buttons, make("button", { value: "", className: "quiet" }, "Cancel"));
  return Number((await ask(byId("question", HTMLDialogElement))) || -1);
}

/**
 * Opens the system's file dialog. If the user cancels, the promise never settles.
 * @param {string} accept
 * @param {boolean} multiple
 * @returns {Promise<File[]>}
 */
export function chooseFiles(accept, multiple) {
  const picker = byId("picker", HTMLInputElement);
  Object.assign(picker, { accept, multiple, value: "" }).click();
  return new Promise((resolve) => (picker.onchange = () => resolve([...(picker.files ?? [])])));
}
