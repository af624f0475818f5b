// Files that are dropped or pasted, and results that are dragged from the gallery. Dropped on an input, a file fills it,
// and elsewhere it restores its settings. One without settings, or a pasted one, goes to an input that takes its kind.

import { getFile, getSettings, Refusal, upload } from "./api.js";
import { byId, choose, chooseFiles, showPanel } from "./dom.js";
import { model, optionOf } from "./draft.js";
import { resultType } from "./gallery.js";
import { attach, checkSize, inputsFor, kindOf } from "./inputs.js";
import { attempt } from "./messages.js";
import { restore } from "./reuse.js";
import { labelOf } from "./words.js";

/** @typedef {{blob: Blob, name: string}} Dropped */

/**
 * @param {Dropped} file
 * @returns {Promise<boolean>} whether it had settings
 */
async function restoreFrom({ blob, name }) {
  checkSize(blob);
  const id = await upload(blob, true);
  const settings = await getSettings(id).catch((error) => {
    if (!(error instanceof Refusal && error.status === 400)) throw error; // a file of a kind that has none
  });
  if (settings?.request) await restore(settings, name);
  return Boolean(settings?.request);
}

/**
 * @param {Dropped[]} files
 * @param {EventTarget | null} target on which they were dropped, or null if they were pasted
 */
async function receive(files, target) {
  const slot = target instanceof Element ? target.closest("[data-input]") : null;
  const aimedAt = optionOf(slot?.getAttribute("data-input") ?? "");
  if (aimedAt) return attach(aimedAt, files);
  const kind = kindOf(files[0].blob, files[0].name);
  if (!kind) throw new Error(`${files[0].name} is not an image, a video or audio.`);
  if (target && files.length === 1 && (await restoreFrom(files[0]))) return;

  const inputs = inputsFor(kind).filter((option) => option.repeats || files.length === 1);
  if (inputs.length === 0) throw new Error(files.length > 1 ? "Add these files one at a time." : `The form takes no ${kind} with this model and output.`);
  const what = files.length > 1 ? `these ${files.length} files` : files[0].name;
  const chosen = inputs.length > 1 ? await choose(`Use ${what} as`, inputs.map((option) => labelOf(option.name, model))) : 0;
  if (chosen < 0) return;
  attach(inputs[chosen], files);
  showPanel("create");
  byId("inputs").scrollIntoView({ block: "nearest" });
}

/** @param {Iterable<File>} files */
const named = (files) => [...files].map((file) => ({ blob: file, name: file.name }));

/** @param {DragEvent} event */
const carriesFiles = (event) => event.dataTransfer?.types.some((type) => type === "Files" || type === resultType);

document.addEventListener("dragover", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", (event) => event.relatedTarget ?? document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer || !carriesFiles(event)) return;
  event.preventDefault(); // or the browser would leave the page for the file
  document.body.classList.remove("dragging");
  const id = event.dataTransfer.getData(resultType);
  const files = named(event.dataTransfer.files);
  if (id && byId("gallery").contains(/** @type {Node} */ (event.target))) return; // a click that slipped
  if (model && (id || files.length)) attempt(async () => receive(id ? [{ blob: await getFile(id), name: "the result" }] : files, event.target));
});
document.addEventListener("paste", (event) => {
  const files = named(event.clipboardData?.files ?? []);
  // Office programs put an image of the text beside the text.
  const isText = event.clipboardData?.types.includes("text/plain") && document.activeElement?.matches("input, textarea");
  if (!model || files.length === 0 || isText) return;
  event.preventDefault();
  attempt(() => receive(files, null));
});

byId("import").onclick = () => attempt(async () => {
  const [file] = named(await chooseFiles("image/*,video/*,audio/*", false));
  if (!(await restoreFrom(file))) throw new Error(`${file.name} has no settings that reel wrote.`);
});
