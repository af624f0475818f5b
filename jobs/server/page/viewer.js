// The stage, which shows a result, two side by side, or a running job's previews; and below it what is known of them.

import { getFile, getModel, getSettings } from "./api.js";
import { button, byId, freeSources, make, setSource, setText } from "./dom.js";
import { attempt, resolved } from "./messages.js";
import { seedOf } from "./reuse.js";
import { labelOf, lengthText, progressText, sentence } from "./words.js";

/** @import { Item, Job, Values } from "./api.js" */

const stage = byId("stage");
const calm = matchMedia("(prefers-reduced-motion: reduce)");

/** @type {Item[]} */
export let shown = [];
/** @type {{id: string, image: HTMLImageElement, caption: HTMLElement, bar: HTMLProgressElement} | undefined} */
export let live;
/** @type {Set<string>} the jobs whose results take the stage, until the user chooses something else */
export const followed = new Set();
let loading = new AbortController();
let muted = false;

/** @type {((signal: AbortSignal) => void)[]} */
const listeners = [];
/** @param {(signal: AbortSignal) => void} listener is called when the stage changes. The signal ends with the next change */
export const onShow = (listener) => listeners.push(listener);

/**
 * Clears all that belongs to what was shown, at once, so that no button acts on it while the next one loads.
 * @param {Item[]} items
 */
function clear(items) {
  loading.abort();
  loading = new AbortController();
  if (shown.length === 2 || items.length === 2) byId("settings", HTMLDetailsElement).open = items.length === 2;
  shown = items;
  live = undefined;
  resolved("action");
  if (byId("actions").contains(document.activeElement)) byId("result").focus();
  for (const id of ["stage", "actions", "setting-rows", "warning"]) {
    freeSources(byId(id));
    byId(id).replaceChildren();
  }
  byId("about").hidden = items.length === 0;
  for (const listener of listeners) listener(loading.signal);
  return loading.signal;
}

export function showNothing() {
  clear([]);
  stage.append(make("p", { className: "idle" }, "Write a prompt and choose Generate. To go on from a file that reel made, drop it here."));
}

/** @param {Job} job */
export function showLive(job) {
  clear([]);
  live = { id: job.id, image: make("img", { alt: "" }), caption: make("figcaption"), bar: make("progress", { max: 100, ariaLabel: "Progress" }) };
  stage.append(make("figure", { className: "live" }, live.image, live.bar, live.caption));
  updateLive(job);
}

/**
 * @param {Job} job
 * @param {Blob} [preview]
 */
export function updateLive(job, preview) {
  if (live?.id !== job.id) return;
  setText(live.caption, progressText(job));
  live.bar.value = job.progress.percent;
  if (preview) setSource(live.image, preview);
}

/**
 * Adds a figure to the stage, and fills it when the file has come.
 * @param {Item} item
 * @param {AbortSignal} signal
 * @param {string} caption
 */
async function present({ job, result }, signal, caption) {
  const note = make("p", { className: "idle" }, "Loading…");
  stage.append(make("figure", {}, note, caption && make("figcaption", { className: "clipped" }, caption)));
  const blob = await getFile(result.id, signal).catch((error) => setText(note, sentence(error)));
  if (!blob || signal.aborted) return;
  const media = result.media_type.startsWith("video/")
    ? make("video", { controls: true, loop: true, playsInline: true, muted, ariaLabel: job.prompt })
    : make("img", { alt: job.prompt, draggable: false });
  media.onerror = () => {
    media.hidden = true;
    media.before(make("p", { className: "idle" }, "This browser cannot play the file, but you can download it. Browsers need the server to have ffmpeg."));
  };
  setSource(media, blob);
  note.replaceWith(media);
  return media;
}

/** @param {HTMLVideoElement} video */
function autoplay(video) {
  video.onvolumechange = () => (muted = video.muted);
  if (!calm.matches && stage.offsetParent) video.play().catch(() => {}); // browsers refuse before the first click
}

/**
 * Lists the settings of one result, or those in which two differ.
 * @param {Item[]} items
 * @param {AbortSignal} signal
 */
async function drawSettings(items, signal) {
  const model = await getModel(items[0].job.model).catch(() => undefined);
  /** @type {Values[]} */
  const all = await Promise.all(items.map(async (item) => {
    const { request, missing } = await getSettings(item.result.id, signal);
    const lacking = Object.fromEntries(missing.map(({ field, name }) => [field, [name]]));
    return { model: [item.job.model], ...item.job.request, ...lacking, ...request, seed: [seedOf(item)], preview: [] };
  }));
  if (signal.aborted) return;
  const order = ["model", ...(model?.options.map((option) => option.name) ?? [])];
  for (const name of new Set([...order, ...all.flatMap(Object.keys)])) {
    const texts = all.map((values) => (values[name] ?? []).join(", ").replace(/sha256:(\w{8})\w+/g, "file $1"));
    if (texts[0] === (texts[1] ?? "")) continue;
    byId("setting-rows").append(make("tr", {}, make("th", { scope: "row" }, labelOf(name, model)), ...texts.map((text) => make("td", {}, text))));
  }
}

/** @param {Item} item */
export function showResult(item) {
  const { job, result } = item;
  const signal = clear([item]);
  setText(byId("caption"), job.prompt);
  setText(byId("warning"), job.warning ? sentence(job.warning) : "");
  const facts = [job.model, `${job.width}×${job.height}`, job.kind === "video" && lengthText(job), `seed ${seedOf(item)}`];
  setText(byId("facts"), `Settings: ${facts.filter(Boolean).join(" · ")}`);

  const download = make("a", { className: "button apart", role: "link", ariaDisabled: "true", download: result.name }, "Download");
  byId("actions").append(download);
  present(item, signal, "").then((media) => {
    if (!media) return;
    Object.assign(download, { href: media.src, ariaDisabled: null });
    if (media instanceof HTMLVideoElement) autoplay(media);
  });
  attempt(() => drawSettings([item], signal));
}

/**
 * Shows two results side by side. The second video follows the first one's controls.
 * @param {Item} first
 * @param {Item} second
 */
export async function showComparison(first, second) {
  const signal = clear([first, second]);
  setText(byId("caption"), "");
  setText(byId("facts"), "Settings that differ");
  byId("actions").append(button("Swap", () => showComparison(second, first)), button("Stop comparing", () => showResult(first)));
  attempt(() => drawSettings(shown, signal));
  const [leader, follower] = await Promise.all(shown.map((item) => present(item, signal, item.job.prompt)));
  if (leader instanceof HTMLVideoElement && follower instanceof HTMLVideoElement) {
    Object.assign(follower, { controls: false, muted: true, loop: false });
    leader.onplay = leader.onpause = leader.onseeked = () => {
      follower.currentTime = leader.currentTime;
      if (leader.paused) follower.pause();
      else follower.play().catch(() => {}); // a pause may come before it starts
    };
  }
  if (leader instanceof HTMLVideoElement) autoplay(leader);
}
