// The server's routes, as openapi.json describes them. Files are fetched too, since a src cannot carry the API key.

import { byId } from "./dom.js";
import { complain, resolved } from "./messages.js";

/**
 * @typedef {Record<string, string[]>} Values the values of options, by their names
 * @typedef {"image" | "video"} Kind
 * @typedef {{id: string, seed: number, name: string, media_type: string}} Result
 * @typedef {{job: Job, result: Result}} Item one image or video in the gallery
 * @typedef {{request: Values | null, missing: {field: string, name: string}[]}} Settings
 *
 * @typedef {object} Job
 * @property {string} id
 * @property {"queued" | "running" | "completed" | "failed" | "canceled"} status
 * @property {number} position
 * @property {Kind} kind
 * @property {string} model
 * @property {string} prompt
 * @property {number} width
 * @property {number} height
 * @property {number} frames
 * @property {number} fps
 * @property {Values} request
 * @property {{stage: string, step: number, steps: number, percent: number, previews: number, seconds_left: number | null}} progress
 * @property {Result[]} results
 * @property {{message: string} | null} error
 * @property {string | null} warning
 *
 * @typedef {object} Option
 * @property {string} name
 * @property {"text" | "integer" | "number" | "boolean" | "integers" | "numbers" | "span"} type
 * @property {boolean} repeats
 * @property {"" | "image" | "keyframe" | "audio" | "video" | "tensors" | "lora" | "weights"} file
 * @property {string} help
 * @property {string} default in words
 * @property {string} section
 * @property {string} with the option without which this one is refused
 * @property {string} or_with one that serves as well
 * @property {string[]} replaced_by
 * @property {string[]} choices
 * @property {string[]} value what a request with only a prompt gets
 *
 * @typedef {object} Model
 * @property {string} name
 * @property {string} note
 * @property {string[]} outputs
 * @property {string[]} inputs
 * @property {Record<string, string[]>} formats
 * @property {{frames: number, steps: number, count: number, upload_bytes: number}} limits
 * @property {Option[]} options
 */

/** Refusal is the server's answer to a request that would fail again. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{message?: string, field?: string | null}} error
   */
  constructor(status, error) {
    super(error.message ?? `the server answered with status ${status}`);
    this.status = status;
    this.field = (error.field ?? "").replace(/\.\d+$/, ""); // an option that repeats has an index
  }
}

/** @type {Promise<void> | undefined} */
let login;

/** Shows the login form until a key is entered. All requests wait for the same one. */
function askForKey() {
  const form = byId("login", HTMLFormElement);
  const key = byId("key", HTMLInputElement);
  login ??= new Promise((resolve) => {
    if (sessionStorage.getItem("key") !== null) complain("key", "That API key is wrong.");
    form.hidden = false;
    key.select();
    key.focus();
    key.oninput = () => resolved("key");
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("key", key.value.replace(/[^!-~]/g, ""));
      resolved("key");
      form.hidden = true;
      login = undefined;
      resolve();
    };
  });
  return login;
}

/** @param {number} seconds */
const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

let failing = 0; // requests that have failed twice and are still being tried

/**
 * Sends a request until it is answered. Each of this module's requests is safe to repeat.
 * @template T
 * @param {string} path
 * @param {(response: Response) => Promise<T>} read is tried again with the request, since a body can break off
 * @param {RequestInit & {headers?: Record<string, string>, tries?: number}} options
 * @returns {Promise<T>}
 */
async function send(path, read, { tries = Infinity, ...options } = {}) {
  let failures = 0;
  try {
    for (;;) {
      const key = sessionStorage.getItem("key");
      try {
        const response = await fetch(`api/v1/${path}`, { ...options, headers: { ...options.headers, Authorization: `Bearer ${key ?? ""}` } });
        if (response.ok) return await read(response);
        if (response.status === 401) {
          if (key === sessionStorage.getItem("key")) await askForKey();
          continue;
        }
        const isPassing = [502, 503, 504].includes(response.status) || (response.status === 500 && failures < 2);
        if (!isPassing) throw new Refusal(response.status, (await response.json().catch(() => null))?.error ?? {});
      } catch (error) {
        if (error instanceof Refusal || options.signal?.aborted) throw error;
      }
      if (++failures === 2) {
        failing++;
        complain("connection", "The server does not answer. Trying again…");
      }
      if (failures === tries) throw new Error("The file could not be sent. If it has moved or changed, add it again.");
      await sleep(Math.min(failures / 4, 2));
    }
  } finally {
    if (failures >= 2 && --failing === 0) resolved("connection");
  }
}

let awaited = 0;

/**
 * Shows a bar for as long as a request takes that the user waits for.
 * @template T
 * @param {Promise<T>} request
 */
function withBar(request) {
  awaited++;
  byId("busy").hidden = false;
  return request.finally(() => (byId("busy").hidden = --awaited === 0));
}

/** @param {Response} response */
const asJSON = (response) => response.json();
const escaped = encodeURIComponent;

/** @returns {Promise<{name: string, description: string}[]>} */
export const listModels = async () => (await send("models", asJSON)).models;

/** @type {Map<string, Promise<Model>>} */
const described = new Map();

/**
 * @param {string} name
 * @param {string} [preset] under which to give the options' values
 * @returns {Promise<Model>}
 */
export function getModel(name, preset) {
  const path = `models/${escaped(name)}${preset ? `?preset=${escaped(preset)}` : ""}`;
  const model = described.get(path) ?? withBar(send(path, asJSON));
  described.set(path, model);
  model.catch(() => described.delete(path));
  return model;
}

/** @returns {Promise<{jobs: Job[], revision: string}>} */
export const getQueue = () => send("queue", asJSON);

/** @type {(words: string, limit: number, after: string | null, signal: AbortSignal) => Promise<{jobs: Job[], next: string | null}>} */
export const listResults = (words, limit, after, signal) =>
  send(`jobs?${new URLSearchParams({ status: "completed", q: words, limit: String(limit), ...(after && { after }) })}`, asJSON, { signal });

/** @type {(id: string) => Promise<Job>} */
export const getJob = (id) => send(`jobs/${id}`, asJSON);

/** @type {(id: string) => Promise<Job>} */
export const cancelJob = (id) => send(`jobs/${id}/cancel`, asJSON, { method: "POST" });

/** @type {(id: string) => Promise<void>} */
export const deleteJob = (id) => send(`jobs/${id}`, async () => {}, { method: "DELETE" });

/** @type {(request: Values) => Promise<Job>} */
export function createJob(request) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-"); // randomUUID needs HTTPS
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  return send("jobs", asJSON, { method: "POST", headers, body: JSON.stringify({ ...request, preview: true }) });
}

/** @type {(id: string) => Promise<Blob>} */
export const getPreview = (id) => send(`jobs/${id}/preview`, (response) => response.blob());

/** @type {(id: string) => Promise<Blob>} */
export const getThumbnail = (id) => send(`files/${escaped(id)}/thumbnail`, (response) => response.blob(), { priority: "low" });

/** @type {(id: string, signal?: AbortSignal) => Promise<Settings>} */
export const getSettings = (id, signal) => send(`files/${escaped(id)}/settings`, asJSON, { signal });

/** @type {WeakMap<Blob, string>} the ids of files that the server is known to have had */
const ids = new WeakMap();

/** @type {(id: string, signal?: AbortSignal) => Promise<Blob>} */
export async function getFile(id, signal) {
  const blob = await send(`files/${escaped(id)}`, (response) => response.blob(), { signal });
  ids.set(blob, id);
  return blob;
}

/**
 * Gives a file's id, and uploads it if it has none.
 * @param {Blob} blob
 * @param {boolean} again for a file that the server may have dropped
 * @returns {Promise<string>}
 */
export async function upload(blob, again) {
  const headers = { "Content-Type": "application/octet-stream" };
  const id = (!again && ids.get(blob)) || (await withBar(send("files", asJSON, { method: "POST", headers, body: blob, tries: 8 }))).id;
  ids.set(blob, id);
  return id;
}
