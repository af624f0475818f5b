// Text reaches the page only through textContent. Pictures and clips are fetched, since a src cannot carry the key.

const $ = (id) => document.getElementById(id);
const modes = {
  vid_gen: { name: "Clip", format: "mp4" },
  img_gen: { name: "Picture", format: "png" },
};
const stages = {
  "encode": "Reading the picture", "text": "Reading the prompt", "denoise": "Sampling", "upscale": "Enlarging",
  "refine": "Refining", "decode audio": "Decoding the sound", "decode video": "Decoding",
};
const cards = new Map(); // by job id
let jobs = []; // newest first
let selected; // a job id
let onScreen; // the path of what the screen has or is fetching
let timer;
let refreshes = 0;
const pageSize = 48;
let listed = pageSize; // how many jobs are asked for

async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("key") ?? ""}` };
  const answer = await fetch(`sdcpp/v1/${path}`, { ...options, headers });
  if (answer.status === 401) {
    $("login").hidden = false;
    document.querySelector("main").hidden = true;
    throw new Error(sessionStorage.getItem("key") ? "That API key is wrong." : "");
  }
  if (!answer.ok) throw new Error((await answer.json()).error);
  return answer;
}

function complain(text) {
  $("problem").textContent = text;
  $("problem").hidden = !text;
}

// attempt makes an event's handler that shows what goes wrong.
const attempt = (action) => async (event) => {
  event?.preventDefault();
  complain("");
  try {
    await action();
  } catch (error) {
    complain(error.message);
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
      return "Cancelled";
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
      card.querySelector(".words").textContent = card.title = job.prompt;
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

// blobAt gives null for what has gone meanwhile; the next refresh tells why.
const blobAt = (path) => call(path).then((answer) => answer.blob()).catch(() => null);

async function drawScreen(job) {
  const done = job?.status === "completed";
  let path = "";
  if (done) path = `jobs/${job.id}/result`;
  else if (job?.status === "generating" && job.progress.previews) path = `jobs/${job.id}/preview?${job.progress.previews}`;
  if (path === onScreen) return;
  onScreen = path;
  const blob = path ? await blobAt(path) : null;
  if (path.split("?")[0] !== onScreen.split("?")[0]) return; // on a slow link a late preview is better than none
  const isClip = blob?.type.startsWith("video/");
  setSource($("still"), isClip ? null : blob);
  setSource($("player"), isClip ? blob : null);
  $("player").load();
  $("download").hidden = !(done && blob);
  if (done && blob) {
    $("download").href = $(isClip ? "player" : "still").src;
    $("download").download = `reel-${job.seed}.${job.output_format}`;
  }
}

function draw(id) {
  const job = jobs.find((job) => job.id === id) ?? jobs[0];
  selected = job?.id;
  const caption = job?.prompt ?? "";
  if ($("caption").textContent !== caption) $("caption").textContent = caption; // or a selection in it is lost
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
  const answer = await call(`jobs?limit=${listed}`).then((answer) => answer.json()).catch(() => null);
  if (turn !== refreshes || !$("login").hidden) return;
  if (!answer) complain(offline);
  else if ($("problem").textContent === offline) complain("");
  jobs = answer?.jobs ?? jobs;
  if (answer) $("older").hidden = !answer.has_more;
  draw(selected);
  clearTimeout(timer);
  timer = setTimeout(refresh, answer && jobs.some(isPending) ? 250 : 5000);
}

async function connect() {
  const capabilities = await (await call("capabilities")).json();
  $("model").textContent = capabilities.model.name;
  if (capabilities.model.name === "demo") $("prompt").placeholder = "a red ball moving left with a high tone";
  const offered = Object.keys(modes).filter((mode) => capabilities.supported_modes.includes(mode));
  $("mode").replaceChildren(...offered.map((mode) => new Option(modes[mode].name, mode)));
  $("login").hidden = true;
  document.querySelector("main").hidden = false;
  await refresh();
}

$("login").onsubmit = attempt(() => {
  sessionStorage.setItem("key", $("key").value.replace(/[^!-~]/g, ""));
  return connect();
});

$("order").onsubmit = attempt(async () => {
  const mode = $("mode").value;
  const body = new FormData();
  body.set("prompt", new Blob([$("prompt").value])); // as a string its line ends would become CRLF
  body.set("seed", $("seed").value ? $("seed").valueAsNumber : -1);
  body.set("output_format", modes[mode].format);
  body.set("preview", true);
  if ($("picture").files[0]) body.set("init_image", $("picture").files[0]);
  $("generate").disabled = true;
  try {
    selected = (await (await call(mode, { method: "POST", body })).json()).id;
    await refresh();
  } finally {
    $("generate").disabled = false;
  }
});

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

$("picture").onchange = () => {
  setSource($("chosen").querySelector("img"), $("picture").files[0]);
  $("chosen").hidden = !$("picture").files[0];
};

$("unchoose").onclick = () => {
  $("picture").value = "";
  $("picture").onchange();
};

$("player").onerror = () => complain("This browser cannot play the clip; download it. Browsers need the server to have ffmpeg.");

attempt(connect)();
