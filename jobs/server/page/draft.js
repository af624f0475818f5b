// The state of the form, which lasts across reloads, and the request that it comes to.

import { getFile, getModel, upload } from "./api.js";

/** @import { Kind, Model, Option, Values } from "./api.js" */

/**
 * @typedef {object} Attachment
 * @property {Blob} blob
 * @property {string} name
 * @property {string} kind image, video, audio or tensors
 * @property {string} suffix follows the file's id in a request, as ":FRAME:STRENGTH" does for a keyframe
 *
 * @typedef {object} Draft
 * @property {string} model
 * @property {Kind} kind
 * @property {Values} values only those that the user has set
 * @property {Record<string, Attachment[]>} files by option
 * @property {Record<string, Values>} others the values that other models were left with
 */

const storageKey = `reel draft 1 ${location.pathname}`; // 1 is the format's version
const videoOnly = /^(duration|video-|fps|auto-duration|temporal-|window-|end-img|keyframe|audio-|modality-)/;

/** @type {Draft} */
export let draft = { model: "", kind: "video", values: {}, files: {}, others: {} };
/** @type {Model} the draft's, under its preset */
export let model;

/** @type {(() => void)[]} */
const listeners = [];
/** @param {() => void} listener is called after each change */
export const onChange = (listener) => listeners.push(listener);

/** @type {Promise<IDBDatabase>} holds the files, for which localStorage is too small */
const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("reel", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore("files");
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/** @param {IDBTransactionMode} mode */
const fileStore = async (mode) => (await database).transaction("files", mode).objectStore("files");

/** @param {boolean} withFiles */
function changed(withFiles) {
  for (const listener of listeners) listener();
  // A browser that refuses to store the form only loses it at the next reload.
  save(withFiles).catch(console.warn);
}

/** @param {boolean} withFiles */
async function save(withFiles) {
  localStorage.setItem(storageKey, JSON.stringify({ ...draft, files: {} }));
  if (withFiles) (await fileStore("readwrite")).put(draft.files, storageKey);
}

/** @returns {Promise<Draft>} the one that this browser had last */
export async function savedDraft() {
  const saved = { ...draft };
  try {
    Object.assign(saved, JSON.parse(localStorage.getItem(storageKey) ?? "{}"));
    const reading = (await fileStore("readonly")).get(storageKey);
    await new Promise((resolve) => (reading.onsuccess = reading.onerror = resolve));
    saved.files = reading.result ?? {};
  } catch (error) {
    console.warn(error);
  }
  return saved;
}

/** @type {Promise<unknown>} settles when the draft has been replaced as often as was asked */
let settled = Promise.resolve();

/**
 * Replaces the draft once its model is described, which may take seconds. If that fails, the form stays as it was.
 * @param {() => Draft} next is called again after the wait, so that what was typed meanwhile is kept
 */
export function setDraft(next) {
  const replacing = settled.then(async () => {
    const { model: name, values } = next();
    // A preset that the model lacks stays in the form, and is refused with the job.
    model = await getModel(name, values.preset?.[0]).catch(() => getModel(name));
    draft = next();
    if (!model.outputs.includes("video")) draft = { ...draft, kind: "image" };
    changed(true);
  });
  settled = replacing.catch(() => {});
  return replacing;
}

/**
 * Gives the draft for another model: the same prompt and inputs, and the settings that that model had last.
 * @param {string} name
 * @returns {Draft}
 */
export function withModel(name, from = draft) {
  const others = { ...from.others, [from.model]: from.values };
  return { ...from, model: name, kind: "video", others, values: { ...others[name], prompt: from.values.prompt ?? [] } };
}

/** @param {string} name */
export const optionOf = (name, of = model) => of.options.find((option) => option.name === name);

/** @param {Option} option */
export const isInput = (option) => !["", "lora", "weights"].includes(option.file);

/** @param {string} name */
export const valueOf = (name) => draft.values[name]?.[0] ?? optionOf(name)?.value[0] ?? "";

/**
 * Sets options, and clears those that they replace. No value means the default.
 * @param {Values} changes
 */
export function setValues(changes) {
  const values = { ...draft.values, ...changes };
  for (const [name, value] of Object.entries(changes)) {
    if (value.length === 0) delete values[name];
    else for (const other of model.options) if (other.replaced_by.includes(name)) delete values[other.name];
  }
  draft = { ...draft, values };
  changed(false);
}

/**
 * @param {string} name
 * @param {Attachment[]} attachments
 */
export function setFiles(name, attachments) {
  const files = { ...draft.files, [name]: attachments };
  const values = { ...draft.values };
  if (attachments[0]?.blob !== draft.files[name]?.[0]?.blob) {
    // A mask and a retake's window belong to the file that they were made on.
    if (name === maskedInput()) delete files.mask;
    if (name === "init-video") delete values.retake;
  }
  draft = { ...draft, files, values };
  changed(true);
}

/** @param {string} name of an input */
export function filesOf(name) {
  const option = optionOf(name);
  return option && isOffered(option) ? (draft.files[name] ?? []) : [];
}

/** @returns {string} the input that a mask would apply to, or "" */
export function maskedInput() {
  if (!optionOf("mask")) return "";
  if (filesOf("init-video").length) return "init-video";
  return model.inputs.includes("mask") && filesOf("init-img").length ? "init-img" : "";
}

/**
 * Reports whether the form shows an option now. Only those are sent, so nothing hidden changes a result.
 * @param {Option} option
 * @returns {boolean}
 */
export function isOffered(option) {
  if (draft.kind === "image" && (videoOnly.test(option.name) || option.file === "video" || option.file === "audio")) return false;
  if (option.name === "mask") return maskedInput() !== "";
  const inputs = inputsTunedBy(option);
  if (inputs.length) return inputs.some((name) => filesOf(name).length);
  const needed = optionOf(option.with);
  return !needed || (isOffered(needed) && !["", "false"].includes(valueOf(needed.name)));
}

/**
 * The inputs without one of which an option has no effect.
 * @param {Option} option
 */
export function inputsTunedBy(option, of = model) {
  if (option.name === "strength") return ["init-img", "end-img", "keyframe", "init-video"];
  return of.options.filter((other) => [option.with, option.or_with].includes(other.name) && isInput(other)).map((input) => input.name);
}

/**
 * Uploads the draft's files, and gives its request.
 * @param {boolean} again uploads those too that the server had before
 */
export async function draftRequest(again) {
  await settled;
  const { values, files, kind } = draft;
  const formats = model.formats[kind];
  /** @type {Values} */
  const request = { model: [model.name], prompt: [""], seed: ["-1"], format: [formats.find((format) => format === values.format?.[0]) ?? formats[0]] };
  if (kind === "image" && model.outputs.includes("video")) request["video-frames"] = ["1"];
  for (const option of model.options.filter(isOffered)) {
    const given = isInput(option)
      ? await Promise.all((files[option.name] ?? []).map(async (file) => (await upload(file.blob, again)) + file.suffix))
      : values[option.name];
    if (given?.length) request[option.name] = given;
  }
  return request;
}

/**
 * Puts a request in the form, with its inputs from the server.
 * @param {Values} request
 * @param {Kind} kind
 */
export async function loadRequest(request, kind) {
  const { model: [name = draft.model] = [], ...values } = request;
  /** @type {Draft["files"]} */
  const files = {};
  const { options, formats } = await getModel(name);
  for (const option of options.filter(isInput)) {
    for (const value of values[option.name] ?? []) {
      const [, id, suffix] = /** @type {string[]} */ (value.match(/^((?:sha256:)?[^:]*)(.*)$/s));
      const blob = await getFile(id);
      const isVideo = option.file === "video" || (option.name === "mask" && blob.type.startsWith("video/"));
      (files[option.name] ??= []).push({ blob, name: "", suffix, kind: isVideo ? "video" : option.file.replace("keyframe", "image") });
    }
    delete values[option.name];
  }
  if (kind === "image") delete values["video-frames"];
  if (values.format?.[0] === formats[kind]?.[0]) delete values.format;
  await setDraft(() => ({ ...withModel(name), kind, values, files }));
}
