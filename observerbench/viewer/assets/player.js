// Seeking, playing, the keys and the address.

const FPS = 60;
const OTHER_STEP_FRAMES = 2; // other environments have no clock in the log, and play at 30 steps a second
const ADDRESS_DELAY_MS = 150; // Safari refuses more than a few changes of address a second

let marks, moveCursor, addressTimer;
let wanted = 0;
let playing = null;

// Everything is drawn at once, and only when all of it is unpacked, so no two parts show different steps.
async function show(step) {
  wanted = step = Math.min(Math.max(step, 0), about.steps);
  const [picture, row, earlier] = await Promise.all([pictureAt(step), rowAt(step), rowAt(step - 1)]);
  if (step !== wanted) return;
  drawScreen(picture, row.observation);
  drawPanels(row, earlier);
  moveCursor(step);
  byId("scrubber").value = byId("step").value = document.body.dataset.step = step;
  byId("link").href = `#step=${step}`;
}

function seek(step) {
  setPlaying(null);
  show(step).catch(fail);
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `#step=${wanted}`), ADDRESS_DELAY_MS);
}

function setPlaying(token) {
  playing = token;
  byId("play").classList.toggle("playing", Boolean(token));
  byId("play").setAttribute("aria-label", token ? "Pause" : "Play");
}

async function play() {
  const token = {};
  setPlaying(token);
  if (wanted === about.steps) await show(0);
  let then = performance.now(), owed = 0;
  while (playing === token && wanted < about.steps) {
    const now = await new Promise(requestAnimationFrame);
    // A tab that was hidden goes on from where it was.
    owed += (Math.min(now - then, 250) / 1000) * FPS * Number(byId("speed").value);
    then = now;
    let step = wanted;
    const frames = () => marks[step].frames ?? OTHER_STEP_FRAMES;
    for (; step < about.steps && owed >= frames(); step++) owed -= frames();
    if (playing === token && step !== wanted) await show(step);
  }
  if (playing === token) seek(wanted);
}

const togglePlay = () => (playing ? seek(wanted) : play().catch(fail));

// To the nearest such step in that direction, or else to that end.
function jump(direction, chosen) {
  let step = wanted + direction;
  while (marks[step] && !chosen(marks[step], step)) step += direction;
  seek(step);
}

const toEvent = (direction) => jump(direction, (mark, step) => mark.isEvent || step === divergedAt());
const toRoot = (direction) => marks.some((mark) => mark.root) && jump(direction, (mark) => mark.root);

const KEYS = {
  " ": togglePlay,
  ArrowLeft: (event) => (event.shiftKey ? toEvent(-1) : seek(wanted - 1)),
  ArrowRight: (event) => (event.shiftKey ? toEvent(1) : seek(wanted + 1)),
  "[": () => toRoot(-1),
  "]": () => toRoot(1),
  Home: () => seek(0),
  End: () => seek(about.steps),
  b: () => byId("boxes").click(),
  B: () => byId("boxes").click(),
};

function onKey(event) {
  const typing = event.target.matches("#step, select");
  const activating = event.key === " " && event.target.matches("summary, #boxes, #divergence button");
  if (!Object.hasOwn(KEYS, event.key) || typing || activating || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key](event);
}

function linkedStep() {
  const found = /^#step=(\d+)$/.exec(location.hash);
  return found && Number(found[1]);
}

function onClick(id, action) {
  byId(id).addEventListener("click", (event) => {
    event.preventDefault();
    action();
    if (event.detail) event.currentTarget.blur(); // or Space would press it again in Firefox
  });
}

async function copyLink() {
  seek(wanted);
  const link = byId("link");
  const copied = await navigator.clipboard?.writeText(link.href).then(() => true, () => false);
  link.textContent = copied ? "Copied" : "See address";
  setTimeout(() => (link.textContent = "Copy link"), 1500);
}

function listen() {
  onClick("play", togglePlay);
  onClick("previous", () => seek(wanted - 1));
  onClick("next", () => seek(wanted + 1));
  onClick("previous-event", () => toEvent(-1));
  onClick("next-event", () => toEvent(1));
  onClick("link", copyLink);
  onClick("badge", () => byId("provenance").scrollIntoView({ behavior: "smooth" }));
  byId("scrubber").addEventListener("input", ({ target }) => seek(target.valueAsNumber));
  byId("step").addEventListener("focus", () => seek(wanted));
  byId("step").addEventListener("change", ({ target }) => seek(target.value ? Math.round(target.value) : wanted));
  addEventListener("keydown", onKey);
  addEventListener("hashchange", () => linkedStep() != null && seek(linkedStep()));
}

function fail(error) {
  const old = typeof DecompressionStream === "undefined";
  byId("failure").textContent = old ? "This browser is too old to unpack the episode." : `The page failed: ${error}`;
  byId("failure").hidden = false;
  console.error(error);
}

async function start() {
  drawAbout(seek);
  setUpScreen();
  byId("scrubber").max = byId("step").max = about.steps;
  byId("length").textContent = `of ${number(about.steps)}`;
  marks = await readMarks();
  moveCursor = setUpTimeline(marks, seek);
  byId("boxes-option").hidden = byId("boxes-key").hidden = !(await rowAt(0)).observation;
  byId("root-keys").hidden = !marks.some((mark) => mark.root);
  listen();
  await show(linkedStep() ?? about.opening_step);
}

start().catch(fail);
