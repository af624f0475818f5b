// One control for each kind of option. A field reads the draft in refresh, which leaves alone what is being typed.

import { button, make, setChildren } from "./dom.js";
import { draft, filesOf, isOffered, model, optionOf, setDraft, setValues, valueOf } from "./draft.js";
import { attempt } from "./messages.js";
import { labelOf, withLabels } from "./words.js";

/** @import { Option } from "./api.js" */
/** @typedef {{element: HTMLElement, refresh: () => void}} Field */

/**
 * The ends and the step of an option's slider. Other values can be typed.
 * @param {string} name
 */
function rangeOf(name) {
  if (name === "steps") return [1, Math.min(model.limits.steps, 50), 1];
  if (name === "batch-count") return [1, model.limits.count, 1];
  if (name === "duration") return [0.5, Math.min(model.limits.frames / (Number(valueOf("fps")) || 1), 20), 0.5];
  if (name === "cfg-scale" || name === "guidance") return [1, 12, 0.1];
  return /^(strength|control-strength|hires-denoising-strength)$/.test(name) ? [0, 1, 0.01] : undefined;
}

/**
 * What an option comes to if it is left open.
 * @param {string} name
 */
function defaultOf(name) {
  const fps = Number(valueOf("fps"));
  if (name === "seed") return "random";
  const followsInput = model.options.some((input) => ["video", "audio"].includes(input.file) && filesOf(input.name).length);
  if (followsInput && ["duration", "video-frames", "fps"].includes(name)) return "auto";
  if (name === "duration") return String(Number((Number(valueOf("video-frames")) / fps).toFixed(1)) || "auto");
  if (name === "video-frames" && draft.values.duration) return "auto";
  const option = optionOf(name);
  const value = option?.value.join(",") || (option?.default.match(/^[\w.]+$/)?.[0] ?? "auto");
  return value.replace(/^(\d+\.\d{3})\d+$/, "$1");
}

/**
 * Numbers are typed as text. A number input would drop what it cannot read, and the default would run in its place.
 * @param {Option} option
 * @param {string} text
 */
function typed(option, text) {
  const trimmed = option.type === "number" ? text.trim().replace(",", ".") : text.trim();
  return trimmed ? [trimmed] : [];
}

/**
 * Shows a value, unless the text in the box already means it, as "1," means "1.".
 * @param {HTMLInputElement} input
 * @param {string} value
 */
function show(input, value) {
  if (input.value !== value && input.dataset.means !== value) input.value = input.dataset.means = value;
}

/**
 * @param {Option} option
 * @param {() => string} placeholder
 * @returns {Field}
 */
export function textBox(option, placeholder = () => defaultOf(option.name)) {
  const inputMode = { integer: "numeric", number: "decimal" }[/** @type {string} */ (option.type)] ?? "text";
  const element = make("input", { name: option.name, inputMode, autocomplete: "off", ariaLabel: labelOf(option.name, model) });
  element.oninput = () => {
    const value = typed(option, element.value);
    element.dataset.means = value[0] ?? "";
    setValues({ [option.name]: value });
  };
  const refresh = () => {
    show(element, draft.values[option.name]?.[0] ?? "");
    element.placeholder = placeholder();
  };
  return { element, refresh };
}

/** @type {(option: Option) => Field} */
function slider({ name }) {
  const element = make("input", { type: "range", tabIndex: -1, ariaHidden: "true" }); // its text box serves the keyboard
  element.oninput = () => setValues({ [name]: [element.value] });
  const refresh = () => {
    [element.min, element.max, element.step] = (rangeOf(name) ?? []).map(String);
    element.value = draft.values[name]?.[0] ?? defaultOf(name); // "auto" leaves it in the middle
  };
  return { element, refresh };
}

/** @type {(option: Option) => Field} */
function checkbox({ name }) {
  const element = make("input", { type: "checkbox", name });
  element.onchange = () => setValues({ [name]: element.checked === (optionOf(name)?.value[0] === "true") ? [] : [String(element.checked)] });
  return { element, refresh: () => (element.checked = valueOf(name) === "true") };
}

/** @type {(option: Option) => Field} */
function textArea({ name }) {
  // It holds the default as text, so that it can be edited, and so that an empty one means none.
  const element = make("textarea", { name, rows: 2 });
  element.oninput = () => setValues({ [name]: element.value === (optionOf(name)?.value[0] ?? "") ? [] : [element.value] });
  return { element, refresh: () => element.value !== valueOf(name) && (element.value = valueOf(name)) };
}

/** @type {(option: Option) => Field} */
function menu({ name, choices, value: [usual] }) {
  const open = new Option("", "");
  const element = make("select", { name }, open, ...choices.map((choice) => new Option(choice)));
  element.onchange = () => {
    setValues({ [name]: element.value ? [element.value] : [] });
    if (name === "preset") attempt(() => setDraft(() => draft)); // it changes the other defaults
  };
  const refresh = () => {
    const value = draft.values[name]?.[0] ?? "";
    if (![...element.options].some((choice) => choice.value === value)) element.add(new Option(value));
    const resolved = name === "preset" && value ? undefined : (optionOf(name)?.value[0] ?? usual);
    open.text = resolved ? `Default: ${resolved}` : "Default";
    element.value = value;
  };
  return { element, refresh };
}

/** @type {(option: Option) => Field} */
function checklist({ name, choices }) {
  const element = make("select", { name, multiple: true, size: Math.min(choices.length, 4) }, ...choices.map((choice) => new Option(choice)));
  element.onchange = () => setValues({ [name]: [...element.selectedOptions].map((choice) => choice.value) });
  const refresh = () => {
    for (const choice of element.options) choice.selected = draft.values[name]?.includes(choice.value) ?? false;
  };
  return { element, refresh };
}

/**
 * A row for each LoRA, whose value is NAME:WEIGHT.
 * @type {(option: Option) => Field}
 */
function loraList({ name, choices, value: usual }) {
  const rows = make("div");
  let drawn = "";
  const store = () => {
    const values = [...rows.children].map((row) => {
      const weight = row.querySelector("input")?.value.trim().replace(",", ".");
      return `${row.querySelector("select")?.value}:${weight || 1}`;
    });
    drawn = values.join("\n");
    setValues({ [name]: values });
  };
  const rowOf = (/** @type {string} */ value) => {
    const [, file = value, weight = "1"] = value.match(/^(.*):([^:]*)$/) ?? [];
    const names = [...new Set([...choices, file])].map((choice) => new Option(choice.replace(/\.(safetensors|gguf)$/, ""), choice, false, choice === file));
    const remove = () => {
      row.remove();
      store();
      add.focus();
    };
    const row = make("div", { className: "controls", oninput: store },
      make("select", { name, ariaLabel: "LoRA" }, ...names),
      make("input", { className: "weight", inputMode: "decimal", ariaLabel: "LoRA weight", value: weight }),
      button("×", remove, { className: "quiet", ariaLabel: "Remove LoRA" }));
    return row;
  };
  const add = button("+ Add LoRA", () => {
    const unused = choices.find((choice) => !drawn.includes(`${choice}:`));
    rows.appendChild(rowOf(unused ?? choices[0])).querySelector("select")?.focus();
    store();
  });
  add.hidden = choices.length === 0;
  const hint = make("p", { className: "hint" }, usual.length ? `By default: ${usual.join(", ")}` : "The server has none to offer.");
  const refresh = () => {
    const values = draft.values[name] ?? [];
    if (drawn !== values.join("\n")) setChildren(rows, values.map(rowOf));
    drawn = values.join("\n");
    hint.hidden = values.length > 0 || (choices.length > 0 && usual.length === 0);
  };
  return { element: make("div", { className: "loras" }, rows, add, hint), refresh };
}

/** @type {(option: Option) => Field[]} */
function controlsOf(option) {
  if (option.file === "lora") return [loraList(option)];
  if (option.type === "boolean") return [checkbox(option)];
  if (option.repeats) return [checklist(option)];
  if (option.choices.length || option.file === "weights") return [menu(option)];
  if (option.name.endsWith("prompt")) return [textArea(option)];
  if (rangeOf(option.name)) return [slider(option), textBox(option)];
  if (option.name !== "seed") return [textBox(option)];
  const random = button("Random", () => setValues({ seed: [] }), { title: "Draw a new seed for each job" });
  return [textBox(option), { element: random, refresh: () => (random.ariaDisabled = String(!draft.values.seed)) }];
}

/**
 * A labeled row with an option's controls.
 * @type {(option: Option) => Field}
 */
export function fieldOf(option) {
  const controls = controlsOf(option);
  const named = controls.map((control) => control.element).find((control) => control.hasAttribute("name"));
  if (named) named.id = `option-${option.name}`;
  const label = make("label", { htmlFor: named?.id ?? "" }, labelOf(option.name, model));
  const title = withLabels(option.default ? `${option.help} (default: ${option.default})` : option.help, model);
  const element = make("div", { className: "field", title }, label, make("div", { className: "controls" }, ...controls.map((control) => control.element)));
  element.classList.toggle("wide", option.name.endsWith("prompt"));
  const refresh = () => {
    element.hidden = !isOffered(option);
    element.classList.toggle("changed", option.name in draft.values);
    for (const control of controls) control.refresh();
  };
  return { element, refresh };
}
