// The timeline on which a retake's window is chosen: the video's frames, with a handle at each end of the window.

import { make, setText } from "./dom.js";

const thumbnails = 8;
const shortest = 0.05; // seconds

/**
 * Draws evenly spaced frames of a video in a row.
 * @param {HTMLCanvasElement} strip
 * @param {string} url
 */
function drawFrames(strip, url) {
  const video = make("video", { src: url, muted: true, preload: "auto" });
  let index = 0;
  const seek = () => (video.currentTime = ((index + 0.5) / thumbnails) * video.duration);
  video.onloadeddata = seek;
  video.onseeked = () => {
    const cell = strip.width / thumbnails;
    const scale = Math.min(cell / video.videoWidth, strip.height / video.videoHeight);
    const [width, height] = [video.videoWidth * scale, video.videoHeight * scale];
    strip.getContext("2d")?.drawImage(video, (index + 0.5) * cell - width / 2, (strip.height - height) / 2, width, height);
    if (++index < thumbnails) seek();
  };
}

/**
 * Makes a timeline for a video whose duration is known. Moving a handle shows the frame there.
 * @param {HTMLVideoElement} video
 * @param {(span: string) => void} onChange gets START:END in seconds, without an END for the video's own
 */
export function timeline(video, onChange) {
  const duration = Math.floor(video.duration * 100) / 100;
  const [start, end] = ["Retake from", "Retake to"].map((ariaLabel) => make("input", { type: "range", ariaLabel, max: String(duration), step: "0.01" }));
  const strip = make("canvas", { width: 640, height: 88 });
  const track = make("div", { className: "track" }, strip, make("div", { className: "window" }), start, end);
  const readout = make("p", { className: "hint" });

  /** @param {string} span */
  function show(span) {
    const [from, to] = span.replaceAll(",", ".").split(/[:–-]/).map(parseFloat);
    start.valueAsNumber = from || 0;
    end.valueAsNumber = to || duration;
    track.style.setProperty("--start", String(start.valueAsNumber / duration));
    track.style.setProperty("--end", String(end.valueAsNumber / duration));
    setText(readout, `Only ${start.valueAsNumber.toFixed(2)} s to ${end.valueAsNumber.toFixed(2)} s is made again.`);
  }
  for (const moved of [start, end]) {
    moved.oninput = () => {
      if (moved === start) start.valueAsNumber = Math.min(start.valueAsNumber, end.valueAsNumber - shortest);
      else end.valueAsNumber = Math.max(end.valueAsNumber, start.valueAsNumber + shortest);
      video.currentTime = moved.valueAsNumber;
      onChange(`${start.value}:${end.valueAsNumber < duration ? end.value : ""}`);
    };
  }
  drawFrames(strip, video.src);
  return { element: make("div", { className: "timeline" }, track, readout), show };
}
