// What the page calls options and stages. An option that is not listed gets a label from its name.

/** @import { Job, Model } from "./api.js" */

/** @type {Record<string, string>} */
const labels = {
  "audio": "Audio", "batch-count": "Count", "canny": "Follow its edges", "cfg-scale": "CFG scale", "continue": "Video to continue",
  "continue-frames": "Overlap", "duration": "Seconds", "end-img": "Last frame", "fps": "Frame rate",
  "guidance": "Guidance", "hires": "Upscale in a second stage", "init-img": "Init image", "lora": "LoRAs", "ref-audio": "Reference audio",
  "ref-image": "Reference image", "ref-video": "Reference video", "rng": "Noise generator", "sampling-method": "Sampler",
  "video-frames": "Frames",
};

/** @type {Record<string, string>} */
const spellings = { cfg: "CFG", clip: "CLIP", crf: "CRF", lora: "LoRA", moe: "MoE", rng: "RNG", stg: "STG", vae: "VAE" };

/** @type {Record<string, string>} */
const stages = {
  "load": "Loading the model", "encode": "Encoding the inputs", "text": "Encoding the prompt", "denoise": "Sampling",
  "upscale": "Upscaling", "refine": "Refining", "decode audio": "Decoding the audio", "decode video": "Decoding",
};

/** @param {string} text */
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @param {string} name of an option
 * @param {Model} [model]
 */
export function labelOf(name, model) {
  if (name === "init-img" && model?.inputs.includes("first frame")) return "First frame";
  return labels[name] ?? capitalized(name.split(/[-_]/).map((word) => spellings[word] ?? word).join(" "));
}

/**
 * Puts the form's labels in place of the flags and fields in a text of the server's.
 * @param {string} text
 * @param {Model} [model]
 */
export function withLabels(text, model) {
  const quoted = (/** @type {string} */ name) => `“${labelOf({ W: "width", H: "height" }[name] ?? name, model)}”`;
  const isOption = (/** @type {string} */ name) => name === "format" || name in labels || model?.options.some((o) => o.name === name);
  return text
    .replace(/ \(--[a-z-]+\)/g, "")
    .replace(/`([^`]+?)(?:\.(\d+))?`/g, (all, name, index) => (isOption(name) ? quoted(name) + (index ? ` ${Number(index) + 1}` : "") : all.slice(1, -1)))
    .replace(/(?<=^|[ (])(?:--([a-z][\w-]*)|-([WH])\b)/g, (_, long, short) => quoted(long ?? short));
}

/**
 * Makes a sentence of an error or a warning.
 * @param {unknown} error
 * @param {Model} [model]
 */
export function sentence(error, model) {
  const text = withLabels(error instanceof Error ? error.message : String(error), model);
  const startsWithFile = /^\S+\.\w/.test(text);
  return (startsWithFile ? text : capitalized(text)).replace(/(?<![.…?])$/, ".");
}

/** @param {number} seconds */
function timeText(seconds) {
  const whole = Math.max(Math.round(seconds), 1);
  if (whole < 90) return `${whole} s`;
  return whole < 5400 ? `${Math.round(whole / 60)} min` : `${(whole / 3600).toFixed(1)} h`;
}

/** @param {Job} job one that is queued or running */
export function progressText(job) {
  const { stage, step, steps, seconds_left: left } = job.progress;
  let text = stages[stage] ?? "Starting";
  if (job.status === "queued") text = `Waiting, number ${job.position}`;
  else if ((stage === "denoise" || stage === "refine") && steps) text += ` ${Math.min(step + 1, steps)}/${steps}`;
  return left === null ? text : `${text} · ${`${timeText(left)} left`.replaceAll(" ", "\u00a0")}`;
}

/** @param {Job} job */
export const lengthText = (job) => `${Number((job.frames / job.fps).toFixed(1))} s`;
