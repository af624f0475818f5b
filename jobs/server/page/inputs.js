// The form's images, videos and audio: a button for each input that the model takes, and a card for each file.

import { button, byId, chooseFiles, freeSources, make, setChildren, setSource, setText } from "./dom.js";
import { draft, filesOf, isInput, isOffered, maskedInput, model, onChange, optionOf, setFiles, setValues, valueOf } from "./draft.js";
import { paintMask } from "./mask.js";
import { attempt } from "./messages.js";
import { timeline } from "./timeline.js";
import { labelOf, withLabels } from "./words.js";

/** @import { Option } from "./api.js" */
/** @import { Attachment } from "./draft.js" */
/** @import { Field } from "./fields.js" */

/** @type {Record<string, string[]>} those that browsers often have no media type for */
const extensions = {
  image: [".heic", ".heif", ".avif"], video: [".mkv", ".mov", ".avi"], audio: [".flac", ".opus", ".m4a"], tensors: [".safetensors"],
};

/**
 * @param {Blob} blob
 * @param {string} name
 * @returns {string} image, video, audio, tensors or ""
 */
export function kindOf(blob, name) {
  const isKind = (/** @type {string} */ kind) => blob.type.startsWith(`${kind}/`) || extensions[kind].some((end) => name.toLowerCase().endsWith(end));
  return Object.keys(extensions).find(isKind) ?? "";
}

/** @param {Option} option */
function kindsOf(option) {
  if (option.name === "mask" && maskedInput() === "init-video") return ["image", "video"];
  if (option.file === "audio") return ["audio", "video"]; // for its audio track
  return [option.file === "keyframe" ? "image" : option.file];
}

/** @param {string} kind of a file */
export const inputsFor = (kind) => model.options.filter((option) => isInput(option) && isOffered(option) && kindsOf(option).includes(kind));

/** @param {Blob} blob */
export function checkSize(blob) {
  const limit = model.limits.upload_bytes;
  if (blob.size > limit) throw new Error(`That file is over the server's limit of ${Math.round(limit / 2 ** 20)} MB.`);
  if (blob.size === 0) throw new Error("That file is empty.");
}

/**
 * Adds files to an input that repeats, or replaces the file of one that does not.
 * @param {Option} option
 * @param {{blob: Blob, name: string}[]} files
 */
export function attach(option, files) {
  const attachments = option.repeats ? [...filesOf(option.name)] : [];
  if (files.length > 1 && !option.repeats) throw new Error(`“${labelOf(option.name, model)}” takes one file.`);
  for (const { blob, name } of files) {
    checkSize(blob);
    const kinds = kindsOf(option);
    const kind = kindOf(blob, name) || kinds[0];
    const isAnimation = option.file === "video" && /^image\/(gif|webp)$/.test(blob.type);
    if (!kinds.includes(kind) && !isAnimation) throw new Error(`“${labelOf(option.name, model)}” takes ${kinds[0]} files, and ${name} is not one.`);
    attachments.push({ blob, name, kind, suffix: option.file === "keyframe" ? `:${freeFrame(attachments)}` : "" });
  }
  setFiles(option.name, attachments);
}

/**
 * The frame halfway from the latest keyframe to the end.
 * @param {Attachment[]} keyframes
 */
function freeFrame(keyframes) {
  const frames = Number(draft.values.duration?.[0]) * Number(valueOf("fps")) || Number(valueOf("video-frames"));
  const latest = Math.max(0, ...keyframes.map((keyframe) => Number(keyframe.suffix.split(":")[1]) || 0));
  return Math.floor((latest + frames) / 2);
}

/** @type {(option: Option, file: Attachment) => HTMLElement} */
function keyframeControls(option, file) {
  const [, at = "", held = ""] = file.suffix.split(":");
  const frame = make("input", { ariaLabel: "Keyframe's frame", value: at, title: "Counted from 0, or from -1 at the end" });
  const strength = make("input", { ariaLabel: "Keyframe's strength", inputMode: "decimal", value: held, placeholder: "1" });
  const oninput = () => {
    file.suffix = `:${frame.value.trim()}:${strength.value.trim().replace(",", ".")}`.replace(/:$/, "");
    setFiles(option.name, filesOf(option.name));
  };
  return make("div", { className: "controls", oninput }, make("span", {}, "At frame"), frame, make("span", {}, "Strength"), strength);
}

/** @type {(video: HTMLVideoElement) => Field} */
function retakeControls(video) {
  const element = make("div");
  /** @type {ReturnType<typeof timeline> | undefined} */
  let line;
  const refresh = () => {
    const span = draft.values.retake?.[0];
    element.hidden = !span || !Number.isFinite(video.duration);
    video.controls = element.hidden; // they would cover the frame that the timeline points at
    if (element.hidden) return;
    line ??= timeline(video, (moved) => setValues({ retake: [moved] }));
    line.show(span);
    setChildren(element, [line.element]);
  };
  video.ondurationchange = refresh;
  video.onclick = () => {
    if (!video.controls) video[video.paused ? "play" : "pause"]();
  };
  return { element, refresh };
}

/** @type {(option: Option, file: Attachment) => Field} */
function cardOf(option, file) {
  const label = labelOf(option.name, model);
  const remove = () => {
    setFiles(option.name, filesOf(option.name).filter((other) => other !== file));
    byId("slots").querySelector("button")?.focus();
  };
  const title = make("div");
  const head = make("div", { className: "head" },
    make("div", { className: "name" }, title, make("div", { className: "hint clipped" }, file.name)),
    button("×", remove, { className: "quiet", ariaLabel: `Remove ${label}`, name: option.name }));
  const element = make("div", { className: "input", role: "group", ariaLabel: label, "data-input": option.name }, head);

  const tag = /** @type {const} */ ({ image: "img", video: "video", audio: "audio" })[file.kind];
  const media = tag && make(tag);
  if (media) {
    media.onerror = () => media.remove(); // the server reads more formats than browsers do
    setSource(media, file.blob);
    if (media instanceof HTMLImageElement) head.prepend(Object.assign(media, { alt: "" }));
    else element.append(Object.assign(media, { controls: true, playsInline: true }));
  }
  if (option.file === "keyframe") element.append(keyframeControls(option, file));

  const paint = button("", () => attempt(async () => {
    const earlier = filesOf("mask").find((mask) => mask.kind === "image");
    const blob = await paintMask(file, media instanceof HTMLVideoElement ? media.currentTime : 0, earlier?.blob);
    if (blob !== undefined) setFiles("mask", blob ? [{ blob, name: "Painted", kind: "image", suffix: "" }] : []);
  }));
  head.lastElementChild?.before(paint);

  const retake = option.name === "init-video" && optionOf("retake") && media instanceof HTMLVideoElement ? retakeControls(media) : undefined;
  const toggle = button("Retake", () => setValues({ retake: draft.values.retake ? [] : ["0:"] }), { title: "Make only a part of it again" });
  if (retake) {
    paint.before(toggle);
    element.append(retake.element);
  }
  const refresh = () => {
    const files = filesOf(option.name);
    setText(title, files.length > 1 ? `${label} ${files.indexOf(file) + 1}` : label);
    paint.hidden = maskedInput() !== option.name;
    setText(paint, filesOf("mask").length ? "Edit mask" : "Paint mask");
    toggle.ariaPressed = String("retake" in draft.values);
    retake?.refresh();
  };
  return { element, refresh };
}

/** @param {Option} option */
function slotOf(option) {
  const choose = () => attempt(async () => {
    const accept = kindsOf(option).flatMap((kind) => [`${kind}/*`, ...extensions[kind]]);
    const files = await chooseFiles(accept.join(), option.repeats);
    attach(option, files.map((file) => ({ blob: file, name: file.name })));
    byId("inputs").querySelector(`[data-input="${option.name}"]`)?.querySelector("button")?.focus();
  });
  const label = labelOf(option.name, model);
  const title = withLabels(option.help, model);
  return button(`+ ${label}`, choose, { ariaLabel: `Add ${label}`, title, "data-input": option.name });
}

/** @type {Map<Attachment, Field>} */
let cards = new Map();
/** @type {Map<string, HTMLElement>} */
let slots = new Map();
let drawnFor = "";

onChange(() => {
  const isSame = drawnFor === model.name;
  drawnFor = model.name;
  const options = model.options.filter((option) => isInput(option) && isOffered(option));
  options.sort((a, b) => Number(a.name === "mask") - Number(b.name === "mask")); // it goes under what it masks
  const before = cards;
  cards = new Map(options.flatMap((option) => filesOf(option.name).map((file) => [file, (isSame && before.get(file)) || cardOf(option, file)])));
  for (const [file, card] of before) if (cards.get(file) !== card) freeSources(card.element);
  for (const card of cards.values()) card.refresh();
  setChildren(byId("inputs"), [...cards.values()].map((card) => card.element));

  const open = options.filter((option) => option.file !== "tensors" && (option.repeats || filesOf(option.name).length === 0));
  slots = new Map(open.map((option) => [option.name, (isSame && slots.get(option.name)) || slotOf(option)]));
  setChildren(byId("slots"), [...slots.values()]);
});
