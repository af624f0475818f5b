// What can be done with a result. Vary and Upscale queue a job at once. The others prepare the form.

import { deleteJob, getModel, listModels, Refusal } from "./api.js";
import { button, byId, choose } from "./dom.js";
import { inputsTunedBy, isInput, model, optionOf } from "./draft.js";
import { pickToCompare, refreshGallery } from "./gallery.js";
import { attempt } from "./messages.js";
import { submit } from "./queue.js";
import { fillForm, framing, missingText, requestOf } from "./reuse.js";
import { onShow, shown } from "./viewer.js";

/** @import { Item, Kind, Model, Values } from "./api.js" */
/** @typedef {{name: string, help: string, run: () => Promise<unknown>}} Action */

/**
 * @param {Item} item
 * @returns {Promise<Values>} its request, which must be whole since nobody sees it before it runs
 */
async function wholeRequestOf(item) {
  const { request, missing } = await requestOf(item);
  if (missing.length) throw new Error(`${missingText(missing, model)}. Choose Reuse, and add what is missing.`);
  return request;
}

/**
 * Keeps a request's look, such as its prompt, sampling and LoRAs, for a job with other inputs and another size.
 * @param {Values} request
 * @param {Model} of
 * @returns {Values}
 */
function lookOf(request, of) {
  const dropped = [...framing, "seed", "format", "hires", "exact-size", "auto-duration", "temporal-upscale"];
  const kept = Object.entries(request).filter(([name]) => {
    const option = optionOf(name, of);
    return option && !dropped.includes(name) && !dropped.includes(option.with) && !isInput(option) && inputsTunedBy(option, of).length === 0;
  });
  return { ...Object.fromEntries(kept), model: [of.name] };
}

/**
 * Prepares the form for a job that starts from a result.
 * @param {Item} item
 * @param {Model} target
 * @param {Kind} kind
 * @param {Values} additions
 * @param {string} advice
 */
async function startFrom(item, target, kind, additions, advice) {
  const look = target.name === item.job.model ? lookOf((await requestOf(item)).request, target) : { prompt: [item.job.prompt] };
  await fillForm({ ...look, model: [target.name], ...additions }, kind, [], advice);
  byId("prompt").focus();
}

/**
 * Looks through the server's models for one that can do something.
 * @param {(model: Model) => unknown} can
 */
async function findModel(can) {
  for (const { name } of await listModels()) {
    const candidate = await getModel(name).catch(() => undefined);
    if (candidate && can(candidate)) return candidate;
  }
  throw new Error("None of the server's models animates an image.");
}

/**
 * A video is refined as it is. An image is made again with a second stage, or where that cannot be, by img2img.
 * @param {Item} item
 * @param {Model} own
 */
async function upscale(item, own) {
  const { job, result } = item;
  let { request } = await requestOf(item);
  if (job.kind === "video" && optionOf("init-video", own)) {
    request = { ...lookOf(request, own), "format": request.format, "init-video": [result.id], "hires": ["true"] };
  } else if (!request.hires && !request.mask) {
    request = { ...(await wholeRequestOf(item)), hires: ["true"] };
  } else if (own.inputs.includes("init image")) {
    const [width, height] = [job.width, job.height].map((side) => [String(2 * side)]);
    request = { ...lookOf(request, own), "format": request.format, "init-img": [result.id], "strength": ["0.35"], width, height };
  } else {
    throw new Error("This model cannot upscale that result further.");
  }
  try {
    await submit(request);
  } catch (error) {
    const upscalers = optionOf("hires-upscaler", own)?.choices ?? [];
    if (!(error instanceof Refusal && error.field === "hires-upscaler" && upscalers.length)) throw error;
    const chosen = await choose("Upscale with", upscalers);
    if (chosen >= 0) await submit({ ...request, "hires-upscaler": [upscalers[chosen]] });
  }
}

/** @param {Item} item */
async function remove({ job }) {
  const what = job.results.length > 1 ? `all ${job.results.length} results of this job` : "this result";
  if ((await choose(`Delete ${what} from the server's disk?`, ["Delete"])) < 0) return;
  await deleteJob(job.id).catch((error) => {
    if (!(error instanceof Refusal && [404, 410].includes(error.status))) throw error;
  });
  await refreshGallery(job.id);
}

/**
 * The actions that the result's model, or else the form's, is able to do.
 * @param {Item} item
 * @returns {Promise<Action[]>}
 */
async function actionsOf(item) {
  const { job, result } = item;
  const own = await getModel(job.model).catch(() => undefined); // the server may no longer offer it
  const ableTo = (/** @type {(model: Model) => unknown} */ can) => [own, model].find((candidate) => candidate && can(candidate));
  const animates = (/** @type {Model} */ m) => m.inputs.includes("first frame");
  const [continuer, retaker] = ["continue", "retake"].map((name) => job.kind === "video" && ableTo((m) => optionOf(name, m)));
  const editor = job.kind === "image" && ableTo((m) => m.outputs.includes("image") && (optionOf("ref-image", m) || optionOf("init-img", m)));
  const hasOthers = byId("model", HTMLSelectElement).length > 1;
  const source = [result.id];
  const third = (job.frames / job.fps / 3).toFixed(2);

  /** @type {(Action | false | undefined)[]} */
  const actions = [
    own && {
      name: "Reuse", help: "Put its settings, seed and inputs in the form",
      run: () => requestOf(item).then(({ request, missing }) => fillForm(request, job.kind, missing, "The form has this result's settings.")),
    },
    own && { name: "Vary", help: "Make it again with a new seed", run: async () => submit({ ...(await wholeRequestOf(item)), seed: ["-1"] }) },
    editor && {
      name: "Edit", help: "Use it as the image to change",
      run: () => startFrom(item, editor, "image", { [optionOf("ref-image", editor) ? "ref-image" : "init-img"]: source }, "Say what to change."),
    },
    job.kind === "image" && (hasOthers || ableTo(animates)) && {
      name: "Animate", help: "Use it as a video's first frame",
      run: async () => startFrom(item, ableTo(animates) ?? (await findModel(animates)), "video", { "init-img": source }, "Say what moves."),
    },
    continuer && {
      name: "Continue", help: "Make a video that starts where this one ends",
      run: () => startFrom(item, continuer, "video", { continue: source }, "Say what happens next."),
    },
    retaker && {
      name: "Retake", help: "Make a part of it again",
      run: () => startFrom(item, retaker, "video", { "init-video": source, "retake": [`${third}:${2 * Number(third)}`] }, "Choose the part on the timeline."),
    },
    own && optionOf("hires", own) && { name: "Upscale", help: "Make it larger, with more detail", run: () => upscale(item, own) },
    { name: "Compare", help: "Show it beside another result", run: async () => pickToCompare(item) },
  ];
  return actions.filter((action) => !!action);
}

onShow(async (signal) => {
  if (shown.length !== 1) return;
  const [item] = shown;
  const actions = await actionsOf(item);
  if (signal.aborted) return;
  byId("actions").prepend(...actions.map(({ name, help, run }) => button(name, () => attempt(run), { title: help })));
  byId("actions").append(button("Delete", () => attempt(() => remove(item))));
});
