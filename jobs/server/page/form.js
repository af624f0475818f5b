// The form, made from the options that the server lists for the model. One that this file does not name is folded away.

import { Refusal } from "./api.js";
import { button, byId, make, setText, showPanel } from "./dom.js";
import { draft, draftRequest, filesOf, inputsTunedBy, isInput, model, onChange, optionOf, setDraft, setValues, withModel } from "./draft.js";
import { fieldOf, textBox } from "./fields.js";
import { attempt, complain, resolved } from "./messages.js";
import { submit } from "./queue.js";
import { sentence } from "./words.js";

/** @import { Kind, Option } from "./api.js" */
/** @import { Field } from "./fields.js" */

const upFront = ["duration", "steps", "cfg-scale", "guidance", "seed", "batch-count", "lora"];
const aspects = [[1, 1], [4, 3], [3, 2], [16, 9], [3, 4], [2, 3], [9, 16]];
const sideStep = 32; // the server rounds further if the model needs it

const form = byId("create", HTMLFormElement);
const prompt = byId("prompt", HTMLTextAreaElement);
const modelMenu = byId("model", HTMLSelectElement);
const generate = byId("generate");

/** @type {Field[]} */
let fields = [];
let builtFor = "";

/** @type {(field: Field) => HTMLElement} */
function added(field) {
  fields.push(field);
  return field.element;
}

/** @type {(width: Option, height: Option) => HTMLElement} */
function sizeFields(width, height) {
  const usual = (/** @type {string} */ name) => Number(optionOf(name)?.value[0]);
  const side = (/** @type {string} */ name) => Number(draft.values[name]?.[0] ?? usual(name));
  const isSet = () => "width" in draft.values || "height" in draft.values;
  const auto = button("Auto", () => setValues({ width: [], height: [] }), { title: "The model's size, or the input's shape" });
  const shapes = aspects.map(([across, down]) => {
    const sidesAt = (/** @type {number} */ area) => [across / down, down / across].map((ratio) => Math.max(Math.round(Math.sqrt(area * ratio) / sideStep), 1) * sideStep);
    const element = button(`${across}:${down}`, () => {
      // Rounding must not add up from click to click, so an area near the model's is the model's.
      const [own, area] = [usual("width") * usual("height"), side("width") * side("height")];
      const [w, h] = sidesAt(Math.abs(area / own - 1) > 0.2 ? area : own);
      setValues({ width: [String(w)], height: [String(h)] });
    });
    return { element, ratio: across / down };
  });
  const refresh = () => {
    const errors = shapes.map(({ ratio }) => Math.abs(side("width") / side("height") / ratio - 1));
    const nearest = isSet() ? errors.indexOf(Math.min(...errors, 0.08)) : -1;
    shapes.forEach(({ element }, i) => (element.ariaPressed = String(i === nearest)));
    auto.ariaPressed = String(!isSet());
    sides.classList.toggle("changed", isSet());
  };
  const followsInput = () => model.options.some((option) => isInput(option) && option.file !== "audio" && filesOf(option.name).length);
  const [across, down] = [width, height].map((option) => added(textBox(option, () => (followsInput() ? "auto" : String(usual(option.name))))));
  const sides = make("div", { className: "field" }, make("span", {}, "Size"), make("div", { className: "controls" }, across, make("span", {}, "×"), down));
  const row = make("div", { className: "segments", role: "group", ariaLabel: "Aspect ratio" }, auto, ...shapes.map((shape) => shape.element));
  return added({ element: make("div", {}, row, sides), refresh });
}

/**
 * A folded group of fields, which says how many of them are set.
 * @param {string} title
 * @param {Option[]} options
 */
function fold(title, options) {
  const count = make("small");
  const sections = [...Map.groupBy(options, (option) => option.section)].map(([name, members]) => ({
    heading: make("h2", {}, name), rows: members.map((option) => added(fieldOf(option))),
  }));
  const rows = sections.flatMap((section) => section.rows);
  const element = make("details", {}, make("summary", {}, title, count), ...sections.flatMap((section) => [section.heading, ...section.rows]));
  const refresh = () => {
    for (const section of sections) section.heading.hidden = sections.length === 1 || section.rows.every((row) => row.hidden);
    const set = rows.filter((row) => !row.hidden && row.classList.contains("changed")).length;
    setText(count, set ? `${set} set` : "");
    element.hidden = rows.every((row) => row.hidden);
  };
  return added({ element, refresh });
}

function buildFields() {
  const rest = new Map(model.options.filter((option) => !isInput(option) && option.name !== "prompt").map((option) => [option.name, option]));
  const take = (/** @type {string[]} */ ...names) => names.flatMap((name) => rest.get(name) ?? []).filter((option) => rest.delete(option.name));
  const rows = (/** @type {Option[]} */ options) => options.map((option) => added(fieldOf(option)));
  const ofInputs = [...rest.values()].filter((option) => inputsTunedBy(option).length).map((option) => option.name);
  const [width, height] = take("width", "height");
  const shown = [...rows(take(...ofInputs)), sizeFields(width, height), ...rows(take(...upFront))];
  const negative = fold("Negative prompt", take("negative-prompt"));

  const formats = model.formats[draft.kind];
  /** @type {Option} */
  const format = { ...width, name: "format", type: "text", help: "file format", default: "", section: "Output", replaced_by: [], choices: formats, value: [formats[0]] };
  byId("fields").replaceChildren(...shown, negative, fold("More settings", [...rest.values(), format]));
}

/** Offers the words of a note such as "a {red|green} ball" as menus that write the prompt. */
function buildVocabulary() {
  const panel = byId("vocabulary");
  panel.hidden = !model.note;
  const words = model.note.split(/\{(.*?)\}/).map((text, i) => {
    const choices = text.split("|");
    return i % 2 ? make("select", { ariaLabel: choices.join(" or ") }, ...choices.map((choice) => new Option(choice))) : make("span", {}, text);
  });
  const write = () => setValues({ prompt: [words.map((word) => (word instanceof HTMLSelectElement ? word.value : word.textContent)).join("")] });
  const size = `${optionOf("width")?.value[0]}×${optionOf("height")?.value[0]}`;
  const chips = make("div", { className: "chips", onchange: write }, ...words, button("Use", write, { ariaLabel: "Use this prompt" }));
  const refresh = () => {
    for (const menu of chips.querySelectorAll("select")) {
      const used = [...menu.options].find((choice) => draft.values.prompt?.[0]?.includes(choice.value));
      if (used) used.selected = true;
    }
  };
  panel.replaceChildren(make("p", { className: "hint" }, `The demo knows only this, at ${size}:`), added({ element: chips, refresh }));
}

/** @type {[Kind, string][]} */
const kinds = [["video", "Video"], ["image", "Image"]];
const modes = kinds.map(([kind, name]) => button(name, () => attempt(() => setDraft(() => ({ ...draft, kind }))), { value: kind }));
byId("modes").append(...modes);

function clearMessages() {
  resolved("form");
  resolved("notice");
  for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

function draw() {
  clearMessages();
  if (builtFor !== `${model.name} ${draft.kind}`) {
    builtFor = `${model.name} ${draft.kind}`;
    fields = [];
    buildVocabulary();
    buildFields();
  }
  modelMenu.value = model.name;
  byId("modes").hidden = !model.outputs.includes("video");
  for (const mode of modes) mode.ariaPressed = String(mode.value === draft.kind);
  prompt.placeholder = draft.kind === "video" && model.outputs.includes("audio") ? "What to show, and what to hear" : "What to show";
  const text = draft.values.prompt?.[0] ?? "";
  if (prompt.value !== text) prompt.value = text;
  for (const field of fields) field.refresh();
}

/**
 * Says what is wrong above the Generate button, and goes to the control at fault.
 * @param {unknown} error
 * @param {string} name of the option at fault, or ""
 */
function showError(error, name) {
  complain("form", sentence(error, model));
  showPanel("create");
  const control = form.querySelector(`[name="${CSS.escape(name)}"]`);
  if (!(control instanceof HTMLElement)) return;
  control.ariaInvalid = "true";
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

async function submitDraft() {
  try {
    await submit(await draftRequest(false));
  } catch (error) {
    // The server forgets an upload when it restarts, and a result when it is deleted.
    if (!(error instanceof Refusal && filesOf(error.field).length)) throw error;
    await submit(await draftRequest(true));
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (generate.ariaDisabled === "true") return;
  clearMessages();
  if (!prompt.value.trim() && !model.options.some((option) => filesOf(option.name).length)) {
    showError("Write a prompt first", "prompt");
    return;
  }
  generate.ariaDisabled = "true";
  try {
    await submitDraft();
  } catch (error) {
    showError(error, error instanceof Refusal ? error.field : "");
  }
  generate.ariaDisabled = null;
});
generate.addEventListener("click", (event) => {
  if (event.detail > 1) event.preventDefault();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  if (!event.repeat) form.requestSubmit();
});
prompt.oninput = () => setValues({ prompt: [prompt.value] });
modelMenu.onchange = async () => {
  const name = modelMenu.value;
  await attempt(() => setDraft(() => withModel(name)));
  modelMenu.value = model.name;
};
onChange(draw);

/** @param {{name: string, description: string}[]} models */
export function offerModels(models) {
  modelMenu.replaceChildren(...models.map(({ name, description }) => make("option", { value: name, title: description }, name)));
}
