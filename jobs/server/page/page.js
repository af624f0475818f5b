// Text reaches the page only through textContent. Images and videos are fetched, since a src cannot carry the key.

const $ = (id) => document.getElementById(id);
const modes = {
  vid_gen: { name: "Video", format: "mp4", init: "First frame, for image-to-video" },
  img_gen: { name: "Image", format: "png", init: "Init image, for img2img" },
};
const stages = {
  "encode": "Encoding the inputs", "text": "Encoding the prompt", "denoise": "Sampling", "upscale": "Upscaling",
  "refine": "Refining", "decode audio": "Decoding the audio", "decode video": "Decoding",
};
const cards = new Map(); // by job id
let capabilities; // of the server and its model
let jobs = []; // newest first
let selected; // a job id
let onScreen; // the path of what the screen has or is fetching
let timer;
let refreshes = 0;
const pageSize = 48;
let listed = pageSize; // how many jobs are asked for

async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("key") ?? ""}` };
  const response = await fetch(`sdcpp/v1/${path}`, { ...options, headers });
  if (response.status === 401) {
    $("login").hidden = false;
    document.querySelector("main").hidden = true;
    throw new Error(sessionStorage.getItem("key") ? "That API key is wrong." : "");
  }
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

function showError(text) {
  $("problem").textContent = text;
  $("problem").hidden = !text;
}

// attempt wraps an action as an event handler that shows its error.
const attempt = (action) => async (event) => {
  event?.preventDefault();
  showError("");
  try {
    await action();
  } catch (error) {
    showError(error.message);
  }
};

function setSource(element, blob) {
  URL.revokeObjectURL(element.src);
  element.hidden = !blob;
  if (blob) element.src = URL.createObjectURL(blob);
  else element.removeAttribute("src");
}

const isPending = (job) => job.status === "queued" || job.status === "generating";

function describe(job) {
  const { stage, step, steps } = job.progress;
  switch (job.status) {
    case "queued":
      return `Number ${job.queue_position} in the queue`;
    case "generating":
      if ((stage === "denoise" || stage === "refine") && steps) return `${stages[stage]}, step ${Math.min(step + 1, steps)} of ${steps}`;
      return stages[stage] ?? "Working";
    case "completed":
      return `${modes[job.kind].name}, seed ${job.seed}, preset ${job.preset}${job.warning ? `; ${job.warning}` : ""}`;
    case "cancelled":
      return "Canceled";
    default:
      return `Failed: ${job.error.message}`;
  }
}

function drawCards() {
  for (const [id, card] of cards) {
    if (jobs.some((job) => job.id === id)) continue;
    setSource(card.querySelector("img"), null);
    card.remove();
    cards.delete(id);
  }
  let previous = null;
  for (const job of jobs) {
    if (!cards.has(job.id)) {
      const card = $("card").content.firstElementChild.cloneNode(true);
      card.querySelector(".words").textContent = job.prompt;
      card.title = job.prompt;
      card.onclick = () => draw(job.id);
      if (previous) previous.after(card);
      else $("cards").prepend(card);
      cards.set(job.id, card);
    }
    const card = cards.get(job.id);
    card.querySelector("small").textContent = describe(job);
    card.ariaCurrent = job.id === selected;
    if (job.status === "completed" && card.dataset.status !== job.status) {
      blobAt(`jobs/${job.id}/preview`).then((blob) => setSource(card.querySelector("img"), blob));
    }
    card.dataset.status = job.status;
    previous = card;
  }
  $("earlier").hidden = jobs.length === 0;
}

// blobAt returns null for a file that is gone. The next refresh shows why.
const blobAt = (path) => call(path).then((response) => response.blob()).catch(() => null);

async function drawScreen(job) {
  const done = job?.status === "completed";
  let path = "";
  if (done) path = `jobs/${job.id}/result`;
  else if (job?.status === "generating" && job.progress.previews) path = `jobs/${job.id}/preview?${job.progress.previews}`;
  if (path === onScreen) return;
  onScreen = path;
  const blob = path ? await blobAt(path) : null;
  if (path.split("?")[0] !== onScreen.split("?")[0]) return; // on a slow link a late preview is better than none
  const isVideo = blob?.type.startsWith("video/");
  setSource($("still"), isVideo ? null : blob);
  setSource($("player"), isVideo ? blob : null);
  $("player").load();
  $("download").hidden = !(done && blob);
  if (done && blob) {
    $("download").href = $(isVideo ? "player" : "still").src;
    $("download").download = `reel-${job.seed}.${job.output_format}`;
  }
}

function draw(id) {
  const job = jobs.find((job) => job.id === id) ?? jobs[0];
  selected = job?.id;
  const caption = job?.prompt ?? "";
  if ($("caption").textContent !== caption) $("caption").textContent = caption; // setting it again would drop a text selection
  $("empty").hidden = Boolean(job);
  $("status").textContent = job ? describe(job) : "";
  $("bar").hidden = $("cancel").hidden = !job || !isPending(job);
  $("delete").hidden = !job || isPending(job);
  $("bar").value = job?.progress.percent ?? 0;
  drawCards();
  drawScreen(job);
}

async function refresh() {
  const turn = ++refreshes;
  const offline = "The server does not answer.";
  const response = await call(`jobs?limit=${listed}`).then((response) => response.json()).catch(() => null);
  if (turn !== refreshes || !$("login").hidden) return;
  if (!response) showError(offline);
  else if ($("problem").textContent === offline) showError("");
  jobs = response?.jobs ?? jobs;
  if (response) $("older").hidden = !response.has_more;
  draw(selected);
  clearTimeout(timer);
  timer = setTimeout(refresh, response && jobs.some(isPending) ? 250 : 5000);
}

// drawForm offers only the inputs that the model takes for the chosen output.
function drawForm() {
  const mode = $("mode").value;
  const features = capabilities.features_by_mode[mode];
  const hasAudio = mode === "vid_gen" && capabilities.model.capabilities.outputs.includes("audio");
  $("prompt").placeholder = hasAudio ? "What to show, and what to hear" : "What to show";
  if (capabilities.model.name === "demo") $("prompt").placeholder = "a red ball moving left with a high tone";
  $("init-label").hidden = !features.init_image;
  $("init-label").firstElementChild.textContent = `${modes[mode].init} (optional)`;
  $("references-label").hidden = !features.ref_images;
}

async function connect() {
  capabilities = await (await call("capabilities")).json();
  $("model").textContent = capabilities.model.name;
  const offered = Object.keys(modes).filter((mode) => capabilities.supported_modes.includes(mode));
  $("mode").replaceChildren(...offered.map((mode) => new Option(modes[mode].name, mode)));
  drawForm();
  $("login").hidden = true;
  document.querySelector("main").hidden = false;
  await refresh();
}

$("login").onsubmit = attempt(() => {
  sessionStorage.setItem("key", $("key").value.replace(/[^!-~]/g, ""));
  return connect();
});

$("job").onsubmit = attempt(async () => {
  const mode = $("mode").value;
  const body = new FormData();
  body.set("prompt", new Blob([$("prompt").value])); // as a string its line ends would become CRLF
  body.set("seed", $("seed").value ? $("seed").valueAsNumber : -1);
  body.set("output_format", modes[mode].format);
  body.set("preview", true);
  if ($("init").files[0]) body.set("init_image", $("init").files[0]);
  for (const file of $("references").files) body.append("ref_images[]", file);
  $("generate").disabled = true;
  try {
    selected = (await (await call(mode, { method: "POST", body })).json()).id;
    await refresh();
  } finally {
    $("generate").disabled = false;
  }
});

$("mode").onchange = drawForm;

$("cancel").onclick = attempt(async () => {
  await call(`jobs/${selected}/cancel`, { method: "POST" });
  await refresh();
});

$("delete").onclick = attempt(async () => {
  if (!confirm("Delete this result from the server's disk?")) return;
  await call(`jobs/${selected}`, { method: "DELETE" });
  await refresh();
});

$("older").onclick = attempt(() => {
  listed += pageSize;
  return refresh();
});

$("init").onchange = () => {
  setSource($("chosen").querySelector("img"), $("init").files[0]);
  $("chosen").hidden = !$("init").files[0];
};

$("unchoose").onclick = () => {
  $("init").value = "";
  $("init").onchange();
};

$("player").onerror = () => showError("This browser cannot play the video; download it. Browsers need the server to have ffmpeg.");

attempt(connect)();
