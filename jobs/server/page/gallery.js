// The gallery: a tile for each result, newest first. Pages and thumbnails are fetched as they scroll into view.

import { getThumbnail, listResults } from "./api.js";
import { button, byId, freeSources, make, setChildren, setSource, setText, showPanel } from "./dom.js";
import { attempt } from "./messages.js";
import { followed, live, onShow, showComparison, shown, showNothing, showResult } from "./viewer.js";
import { lengthText } from "./words.js";

/** @import { Item, Job } from "./api.js" */

export const resultType = "application/x-reel-result"; // of a dragged tile, whose data is the result's id
const pageSize = 48;
const largestPage = 500; // the server's limit

const grid = byId("tiles");
const search = byId("search", HTMLInputElement);
const older = byId("older");

/** @type {Job[]} */
let jobs = [];
/** @type {string | null} where the next page starts */
let next = null;
/** @type {Map<string, HTMLButtonElement>} by the result's id */
let tiles = new Map();
/** @type {Item | undefined} the one for which a second is being chosen */
let comparing;
let listing = new AbortController();
let isListing = false;

const nearView = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearView.unobserve(target);
    const image = target.querySelector("img");
    // A result that has gone leaves the gallery with the next revision.
    getThumbnail(/** @type {HTMLButtonElement} */ (target).value).then((blob) => image?.isConnected && setSource(image, blob), () => {});
  }
});

/** @param {Item} item */
function select(item) {
  followed.clear();
  showPanel("result");
  if (comparing && comparing.result.id !== item.result.id) showComparison(comparing, item);
  else showResult(item);
  pickToCompare(undefined);
}

/** @param {Item} item */
function tileOf(item) {
  const { job, result } = item;
  const place = job.results.length > 1 ? `${job.results.indexOf(result) + 1}/${job.results.length}` : "";
  const badge = [job.kind === "video" && `▶ ${lengthText(job)}`, place].filter(Boolean).join(" ");
  const tile = button("", () => select(item), {
    className: "tile", value: result.id, title: job.prompt, ariaLabel: `${job.prompt} (${job.kind}${place && ` ${place}`})`, draggable: true,
    ondragstart: (event) => event.dataTransfer?.setData(resultType, result.id),
  });
  tile.append(make("img", { alt: "", draggable: false }), badge && make("small", {}, badge));
  nearView.observe(tile);
  return tile;
}

/** Marks the tiles of what is on the stage. The Tab key stops at one tile, and the arrow keys go on from there. */
function markSelected() {
  for (const tile of document.querySelectorAll("button.tile")) {
    const isShown = shown.some(({ result }) => result.id === tile.getAttribute("value"));
    if (isShown !== (tile.ariaCurrent === "true")) tile.ariaCurrent = String(isShown);
  }
  const stop = tiles.get(shown[0]?.result.id) ?? grid.firstElementChild;
  for (const tile of tiles.values()) tile.tabIndex = tile === stop ? 0 : -1;
}

onShow(() => {
  const job = shown.length === 1 ? shown[0].job : undefined;
  const batch = byId("batch");
  if (batch.dataset.job !== job?.id) {
    freeSources(batch);
    batch.replaceChildren(...(job && job.results.length > 1 ? job.results.map((result) => tileOf({ job, result })) : []));
    batch.dataset.job = job?.id ?? "";
  }
  markSelected();
});

const items = () => jobs.flatMap((job) => job.results.map((result) => ({ job, result })));

function draw() {
  const before = tiles;
  tiles = new Map(items().map((item) => [item.result.id, before.get(item.result.id) ?? tileOf(item)]));
  for (const [id, tile] of before) {
    if (tiles.has(id)) continue;
    nearView.unobserve(tile);
    freeSources(tile);
  }
  setChildren(grid, [...tiles.values()]);
  markSelected();
  older.hidden = !next;
  byId("nothing").hidden = jobs.length > 0;
  setText(byId("nothing"), search.value.trim() ? "No result has those words." : "Results stay here until you delete them.");
}

/**
 * Lists jobs after those given until there are that many. A later call ends an earlier one.
 * @param {Job[]} start
 * @param {number} count
 */
async function list(start, count) {
  listing.abort();
  listing = new AbortController();
  const { signal } = listing;
  const found = [...start];
  let after = start.length ? next : null;
  isListing = true;
  try {
    do {
      const page = await listResults(search.value, Math.min(count - found.length, largestPage), after, signal);
      found.push(...page.jobs);
      after = page.next;
    } while (after && found.length < count);
    [jobs, next] = [found, after];
    draw();
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    if (!signal.aborted) isListing = false;
  }
}

/**
 * Fetches what is listed again. If the stage is empty or its job has gone, it gets the nearest result.
 * @param {string} [deleted] a job's id
 */
export async function refreshGallery(deleted) {
  const place = Math.max(items().findIndex(({ job }) => job.id === shown[0]?.job.id), 0);
  jobs = jobs.filter((job) => job.id !== deleted);
  if (shown.some(({ job }) => job.id === deleted)) showNearest(place);
  await list([], Math.max(jobs.length, pageSize));
  if (!live && shown.length === 0) showNearest(0);
}

/** @param {number} place among the tiles */
function showNearest(place) {
  const item = items()[place] ?? items().at(-1);
  if (item) showResult(item);
  else showNothing();
}

/** @param {Item | undefined} item to compare with the next tile that is chosen, or none to stop */
export function pickToCompare(item) {
  comparing = item;
  byId("picking").hidden = !item;
  if (!item) return;
  followed.clear();
  showPanel("gallery");
  (tiles.get(item.result.id) ?? search).focus();
}

const showOlder = () => !isListing && next && list(jobs, jobs.length + pageSize);
older.onclick = () => attempt(showOlder);
new IntersectionObserver(([entry]) => entry.isIntersecting && attempt(showOlder), { root: byId("shelf"), rootMargin: "300px" }).observe(older);

search.oninput = () => {
  byId("shelf").scrollTop = 0;
  attempt(() => list([], pageSize));
};
byId("stop-picking").onclick = () => pickToCompare(undefined);
grid.addEventListener("keydown", (event) => {
  const all = [...tiles.values()];
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step || event.altKey) return;
  event.preventDefault();
  const tile = all[all.findIndex((other) => other === event.target) + step];
  tile?.focus();
  if (!comparing && byId("result").offsetParent) tile?.click(); // in a narrow window that would leave the gallery
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") pickToCompare(undefined);
  if (event.key !== "/" || document.activeElement?.matches("input, textarea, select")) return;
  event.preventDefault();
  showPanel("gallery");
  search.focus();
});
