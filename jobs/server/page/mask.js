// The dialog in which a mask is painted on an image, or on a frame of a video.

import { ask, byId, setSource } from "./dom.js";

/** @import { Attachment } from "./draft.js" */

/**
 * A stroke has points and a width in the mask's pixels. The other steps act on the whole mask.
 * @typedef {{tool: "paint" | "erase", width: number, points: DOMPoint[]}} Stroke
 * @typedef {Stroke | {tool: "invert" | "clear"}} Step
 */

const longestSide = 2048; // the server scales a mask to its image, and phones refuse large canvases
const color = "#ff3d71";

const dialog = byId("painter", HTMLDialogElement);
const backdrop = byId("painter-image", HTMLCanvasElement);
const canvas = byId("painter-mask", HTMLCanvasElement);
const brush = byId("brush", HTMLInputElement);
const eraser = byId("eraser", HTMLInputElement);
const ring = byId("brush-ring");
const pen = contextOf(canvas);

/** @type {Step[]} */
let steps = [];
/** @type {HTMLCanvasElement | undefined} the mask that there was before the steps */
let earlier;
/** @type {Stroke | undefined} */
let stroke;
let cursor = new DOMPoint();

/** @param {HTMLCanvasElement} target */
function contextOf(target) {
  return /** @type {CanvasRenderingContext2D} */ (target.getContext("2d", { willReadFrequently: true }));
}

const blankCanvas = () => /** @type {HTMLCanvasElement} */ (canvas.cloneNode());
const brushWidth = () => (brush.valueAsNumber / 100) * Math.max(canvas.width, canvas.height);

/** @param {Step} step */
function apply(step) {
  const operations = /** @type {const} */ ({ paint: "source-over", erase: "destination-out", invert: "xor", clear: "destination-out" });
  pen.globalCompositeOperation = operations[step.tool];
  pen.fillStyle = pen.strokeStyle = color;
  if (!("points" in step)) {
    pen.fillRect(0, 0, canvas.width, canvas.height);
    return;
  }
  pen.lineWidth = step.width;
  pen.lineCap = pen.lineJoin = "round";
  pen.beginPath();
  pen.moveTo(step.points[0].x - 0.01, step.points[0].y); // a path without length draws no dot
  for (const point of step.points) pen.lineTo(point.x, point.y);
  pen.stroke();
}

function repaint() {
  pen.reset();
  if (earlier) pen.drawImage(earlier, 0, 0);
  steps.forEach(apply);
}

/** @param {DOMPoint} point */
function moveTo(point) {
  cursor = point;
  ring.style.left = `${(100 * point.x) / canvas.width}%`;
  ring.style.top = `${(100 * point.y) / canvas.height}%`;
  ring.style.width = `${(100 * brushWidth()) / canvas.width}%`;
  if (!stroke) return;
  stroke.points.push(point);
  apply({ ...stroke, points: stroke.points.slice(-2) });
}

/** @param {DOMPoint} point */
function startStroke(point) {
  stroke = { tool: eraser.checked ? "erase" : "paint", width: brushWidth(), points: [] };
  steps.push(stroke);
  moveTo(point);
}

/** @param {PointerEvent} event */
function pointOf(event) {
  const box = canvas.getBoundingClientRect();
  return new DOMPoint(((event.clientX - box.x) * canvas.width) / box.width, ((event.clientY - box.y) * canvas.height) / box.height);
}

function undo() {
  steps.pop();
  repaint();
}

canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || !event.isPrimary) return;
  canvas.setPointerCapture(event.pointerId);
  startStroke(pointOf(event));
});
canvas.addEventListener("pointermove", (event) => event.isPrimary && moveTo(pointOf(event)));
// Chromium takes a quick stroke for a fling, and would spend the next tap on stopping it.
canvas.addEventListener("touchmove", (event) => event.preventDefault());
canvas.onpointerup = canvas.onpointercancel = canvas.onblur = () => (stroke = undefined);

// The arrow keys move the brush, which paints while Space is down.
canvas.addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (direction) {
    const x = Math.min(Math.max(cursor.x + (direction[0] * brushWidth()) / 2, 0), canvas.width);
    const y = Math.min(Math.max(cursor.y + (direction[1] * brushWidth()) / 2, 0), canvas.height);
    moveTo(new DOMPoint(x, y));
  } else if (event.key === " " && !stroke) {
    startStroke(cursor);
  }
  if (direction || event.key === " ") event.preventDefault();
});
canvas.addEventListener("keyup", (event) => {
  if (event.key === " ") stroke = undefined;
});
dialog.addEventListener("keydown", (event) => {
  if (event.key === "z" && (event.ctrlKey || event.metaKey)) undo();
});
brush.oninput = () => moveTo(cursor);
byId("undo").onclick = undo;
for (const tool of /** @type {const} */ (["invert", "clear"])) {
  byId(tool).onclick = () => {
    steps.push({ tool });
    apply({ tool });
  };
}

/**
 * Draws an image, or a video's frame at a time in seconds, as the backdrop, and gives the mask its size.
 * @param {Attachment} source
 * @param {number} time
 */
async function drawBackdrop(source, time) {
  const element = source.kind === "video" ? document.createElement("video") : new Image();
  try {
    await new Promise((resolve, reject) => {
      element.onload = element.onseeked = resolve;
      element.onerror = () => reject(new Error("This browser cannot show that file, so no mask can be painted on it. Add a mask as a file."));
      setSource(element, source.blob);
      if (element instanceof HTMLVideoElement) element.onloadedmetadata = () => (element.currentTime = time + 0.001);
    });
    const [width, height] = element instanceof Image ? [element.naturalWidth, element.naturalHeight] : [element.videoWidth, element.videoHeight];
    const scale = Math.min(longestSide / Math.max(width, height), 1);
    backdrop.width = canvas.width = Math.round(width * scale);
    backdrop.height = canvas.height = Math.round(height * scale);
    contextOf(backdrop).drawImage(element, 0, 0, canvas.width, canvas.height);
    dialog.style.setProperty("--aspect", String(width / height));
  } finally {
    setSource(element, undefined);
  }
}

/**
 * Turns a mask of white on black back into strokes.
 * @param {Blob} mask
 */
async function strokesOf(mask) {
  const layer = blankCanvas();
  const context = contextOf(layer);
  context.drawImage(await createImageBitmap(mask), 0, 0, layer.width, layer.height);
  const pixels = context.getImageData(0, 0, layer.width, layer.height);
  for (let i = 0; i < pixels.data.length; i += 4) pixels.data[i + 3] = pixels.data[i];
  context.putImageData(pixels, 0, 0);
  context.globalCompositeOperation = "source-in";
  context.fillStyle = color;
  context.fillRect(0, 0, layer.width, layer.height);
  return layer;
}

/**
 * Gives the strokes as an opaque PNG of white on black, which has only one reading, or null if there are none.
 * @returns {Promise<Blob | null>}
 */
async function exportMask() {
  const pixels = pen.getImageData(0, 0, canvas.width, canvas.height);
  let painted = false;
  for (let i = 0; i < pixels.data.length; i += 4) {
    const isWhite = pixels.data[i + 3] > 127;
    pixels.data.fill(isWhite ? 255 : 0, i, i + 3);
    pixels.data[i + 3] = 255;
    painted ||= isWhite;
  }
  const layer = blankCanvas();
  contextOf(layer).putImageData(pixels, 0, 0);
  return painted ? new Promise((resolve) => layer.toBlob(resolve)) : null;
}

/**
 * Lets the user paint a mask. It gives null for an empty one, and undefined if they cancel.
 * @param {Attachment} source an image or a video
 * @param {number} time of the video's frame to paint on, in seconds
 * @param {Blob | undefined} mask one that this function gave earlier, to go on with
 */
export async function paintMask(source, time, mask) {
  await drawBackdrop(source, time);
  earlier = mask && (await strokesOf(mask));
  steps = [];
  stroke = undefined;
  eraser.checked = false;
  repaint();
  moveTo(new DOMPoint(canvas.width / 2, canvas.height / 2));
  return (await ask(dialog)) === "done" ? exportMask() : undefined;
}
