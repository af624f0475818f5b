// Turns the settings that a result or a file stores back into a request.

import { getModel, getSettings } from "./api.js";
import { byId, showPanel } from "./dom.js";
import { draft, isInput, loadRequest, model, setDraft } from "./draft.js";
import { attempt, complain, confirmDone } from "./messages.js";
import { labelOf } from "./words.js";

/** @import { Item, Kind, Model, Settings, Values } from "./api.js" */

/** The options whose defaults follow a job's inputs. */
export const framing = ["width", "height", "video-frames", "duration", "fps", "strength"];

/**
 * Leaves out the settings that would come to the same if they were left open, so that the form shows what was special.
 * @param {Values} request with every setting as the model resolved it
 */
async function withoutDefaults(request) {
  const name = request.model?.[0] ?? draft.model;
  if (request.lora) return request; // a LoRA can change any default
  const usualPreset = (await getModel(name)).options.find((option) => option.name === "preset")?.value[0];
  const { options } = await getModel(name, request.preset?.[0] === usualPreset ? undefined : request.preset?.[0]);
  const isFramed = "temporal-upscale" in request || options.some((option) => isInput(option) && option.name in request);
  const differs = (/** @type {string} */ key) => key in request && String(request[key]) !== String(options.find((option) => option.name === key)?.value);
  const kept = { ...request };
  for (const option of options) {
    const isSide = option.name === "width" || option.name === "height";
    const isNeeded = differs(option.name) || option.replaced_by.some(differs) || (isSide && (differs("width") || differs("height")));
    if (!isNeeded && !(isFramed && framing.includes(option.name)) && !["prompt", "seed", "preset"].includes(option.name)) delete kept[option.name];
  }
  if (request.preset?.[0] === usualPreset) delete kept.preset;
  return kept;
}

/**
 * The request that makes one result of a job again, and what the server lacks for it.
 * @param {Item} item
 * @returns {Promise<{request: Values, missing: Settings["missing"]}>}
 */
export async function requestOf({ job, result }) {
  const stored = await getSettings(result.id);
  const { "batch-count": _, preview: __, ...asked } = job.request;
  const request = { ...asked, seed: [seedOf({ job, result })], ...(await withoutDefaults({ ...stored.request, model: [job.model] })) };
  return { request, missing: stored.missing.filter(({ field }) => !(field in request)) };
}

/**
 * A result's seed as text, since a number would round one of over 53 bits.
 * @param {Item} item
 */
export const seedOf = ({ job, result }) => String(BigInt(job.request.seed?.[0] ?? job.results[0].seed) + BigInt(job.results.indexOf(result)));

/**
 * @param {Settings["missing"]} missing
 * @param {Model} [of]
 */
export function missingText(missing, of) {
  const names = missing.map(({ field, name }) => (name.startsWith("sha256:") ? `“${labelOf(field, of)}”` : name));
  return `The server does not have ${[...new Set(names)].join(", ")}`;
}

/**
 * Changes the whole form, and offers to undo that.
 * @param {() => Promise<void>} change
 * @param {string} confirmation
 */
export async function replaceForm(change, confirmation) {
  const before = draft;
  await change();
  showPanel("create");
  byId("prompt").scrollIntoView({ block: "end" });
  confirmDone(confirmation, () => attempt(() => setDraft(() => before)));
}

/**
 * Puts a request in the form, and says what is missing for the same result.
 * @param {Values} request
 * @param {Kind} kind
 * @param {Settings["missing"]} missing
 * @param {string} confirmation
 */
export async function fillForm(request, kind, missing, confirmation) {
  await replaceForm(() => loadRequest(request, kind), confirmation);
  if (missing.length) complain("form", `${missingText(missing, model)}, so the result will differ.`);
}

/**
 * @param {Settings} settings those of a file that reel wrote
 * @param {string} name the file's
 */
export async function restore({ request, missing }, name) {
  if (!request) return;
  // One model's steps and sampler would ruin another's result.
  const portable = Object.entries(request).filter(([key]) => ["prompt", "seed", "width", "height"].includes(key));
  const lacksModel = !request.model || missing.some(({ field }) => field === "model" || field === "diffusion-model");
  const values = lacksModel ? Object.fromEntries(portable) : await withoutDefaults(request);
  const kind = Number(request["video-frames"]?.[0] ?? (request.duration ? 2 : 1)) > 1 ? "video" : "image";
  await fillForm(values, kind, missing, `Restored ${lacksModel ? "the prompt, seed and size" : "the settings"} of ${name}.`);
}
