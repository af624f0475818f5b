// The queue: it submits jobs, polls the server, and lists each job that waits or runs with its own Cancel button.

import { cancelJob, createJob, getJob, getPreview, getQueue } from "./api.js";
import { button, byId, freeSources, make, setChildren, setSource, setText, showPanel } from "./dom.js";
import { model } from "./draft.js";
import { refreshGallery } from "./gallery.js";
import { attempt, complain, resolved } from "./messages.js";
import { followed, live, showLive, showNothing, showResult, updateLive } from "./viewer.js";
import { progressText, sentence } from "./words.js";

/** @import { Job, Values } from "./api.js" */
/** @typedef {{element: HTMLElement, update: (job: Job) => void}} Row */

const [busyInterval, idleInterval] = [200, 2000]; // milliseconds between polls
const doubleTap = 600; // milliseconds

/** @type {Map<string, Row>} by the job's id */
let rows = new Map();
/** @type {Set<string>} the jobs from this page that have not ended. Their failures are reported */
const own = new Set();
/** @type {{text: string, time: number} | undefined} */
let lastSent;
let revision = "";
let isStale = false;
let wake = () => {};

function pollNow() {
  isStale = true;
  wake();
}

/**
 * Queues a job, unless it repeats the last one as fast as a double tap does. The server answers sooner than that.
 * @param {Values} request
 */
export async function submit(request) {
  const sent = { text: JSON.stringify(request), time: performance.now() };
  if (sent.text === lastSent?.text && sent.time - lastSent.time < doubleTap) return;
  lastSent = sent;
  resolved("job");
  const job = await createJob(request).catch((error) => {
    lastSent = undefined;
    throw error;
  });
  own.add(job.id);
  if (followed.size === 0) showLive(job);
  followed.add(job.id);
  showPanel("result");
  pollNow();
}

/** @type {(first: Job) => Row} */
function rowOf(first) {
  let job = first;
  let previews = 0;
  let isFetching = false;
  /** @type {Blob | undefined} */
  let preview;
  const image = make("img", { alt: "" });
  const status = make("span", { className: "hint" });
  const bar = make("progress", { max: 100, ariaLabel: "Progress" });
  const watch = button("", () => {
    followed.add(job.id);
    showLive(job);
    updateLive(job, preview);
  }, { className: "job", title: job.prompt });
  watch.append(image, make("span", {}, make("span", { className: "clipped" }, job.prompt), status, bar));
  const cancel = button("Cancel", () => attempt(() => cancelJob(job.id).finally(pollNow)), { className: "quiet" });

  async function fetchPreview() {
    previews = job.progress.previews;
    isFetching = true;
    preview = await getPreview(job.id).catch(() => preview); // the job may just have ended
    isFetching = false;
    if (!image.isConnected) return;
    setSource(image, preview);
    updateLive(job, preview);
  }
  const update = (/** @type {Job} */ latest) => {
    job = latest;
    setText(status, progressText(job));
    bar.hidden = job.status !== "running";
    bar.value = job.progress.percent;
    updateLive(job);
    if (job.progress.previews !== previews && !isFetching) fetchPreview();
  };
  return { element: make("li", {}, watch, cancel), update };
}

/** @param {Job[]} jobs */
function draw(jobs) {
  const before = rows;
  rows = new Map(jobs.map((job) => [job.id, before.get(job.id) ?? rowOf(job)]));
  for (const [id, row] of before) {
    if (rows.has(id)) continue;
    freeSources(row.element);
    if (row.element.contains(document.activeElement)) byId("result").focus();
  }
  setChildren(byId("jobs"), [...rows.values()].map((row) => row.element));
  for (const job of jobs) rows.get(job.id)?.update(job);
  byId("queue").hidden = jobs.length === 0;
  setText(byId("pending"), jobs.length ? String(jobs.length) : "");
  document.title = jobs.length ? `${jobs[0].progress.percent}% · reel` : "reel";
}

/** @param {string} id of a job that has left the queue */
async function finish(id) {
  const job = await getJob(id).catch(() => undefined); // it may have been deleted
  if (job?.status === "queued" || job?.status === "running") return;
  if (job?.status === "failed" && (own.has(id) || live?.id === id)) complain("job", `A job failed. ${sentence(job.error?.message, model)}`);
  if (job?.status === "completed" && followed.has(id)) showResult({ job, result: job.results[0] });
  else if (live?.id === id) showNothing();
  own.delete(id);
  followed.delete(id);
}

async function poll() {
  const queue = await getQueue();
  draw(queue.jobs);
  const ended = [...new Set([...own, ...followed])].filter((id) => !rows.has(id));
  for (const id of ended) await finish(id);
  if (queue.revision !== revision || ended.length) await refreshGallery();
  revision = queue.revision;
  resolved("poll");
}

/** Polls for as long as the page is open. */
export async function watchQueue() {
  document.addEventListener("visibilitychange", pollNow);
  for (;;) {
    isStale = false;
    await poll().catch((error) => complain("poll", sentence(error)));
    if (isStale) continue;
    await new Promise((resolve) => {
      wake = () => resolve(undefined);
      setTimeout(wake, rows.size ? busyInterval : idleInterval);
    });
  }
}
