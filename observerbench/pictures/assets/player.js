// Seeking, playing, the keys and the address. The `subject` is one episode, or two in step.

const ADDRESS_DELAY_MS = 150; // Safari refuses more than a few changes of address a second
const PATIENCE_MS = 500;
const RETRY_MS = 2000;

let subject, addressTimer, showing, loading;
let wanted = 0;
let playing = null;

// Everything is drawn at once, and only when all of it is unpacked, so no two parts show different steps.
async function show(step) {
  wanted = step = Math.min(Math.max(step, subject.first), subject.last);
  const turn = (showing = {});
  let complete = false;
  const draw = async (pictures) => {
    const drawStep = await subject.load(step, pictures);
    if (showing !== turn || complete) return;
    complete = pictures;
    drawStep();
    byId("scrubber").value = byId("step").value = step;
    byId("link").href = `#step=${step}`;
  };
  const impatience = setTimeout(() => showing === turn && draw(false).catch(() => {}), PATIENCE_MS);
  try {
    await loading?.catch(() => {}); // a drag would otherwise ask for every picture on its way
    if (showing === turn) await (loading = draw(true));
  } catch (error) {
    // Its numbers may be at hand. The picture is asked for again until the server is back.
    if (showing === turn) await draw(false).catch(() => {});
    if (error.name === "Refusal" && !error.isLasting) setTimeout(() => showing === turn && show(step).catch(fail), RETRY_MS);
    throw error;
  } finally {
    clearTimeout(impatience);
  }
  if (showing !== turn) return;
  showing = null;
  document.body.dataset.step = step;
  byId("failure").hidden = true;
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
  if (wanted === subject.last) await show(subject.first);
  let then = performance.now(), owed = 0;
  while (playing === token && wanted < subject.last) {
    const now = await new Promise(requestAnimationFrame);
    // A tab that was hidden goes on from where it was.
    owed += (Math.min(now - then, 250) / 1000) * Number(byId("speed").value);
    then = now;
    let step = wanted;
    for (; step < subject.last && owed >= subject.secondsAt(step); step++) owed -= subject.secondsAt(step);
    if (playing === token && step !== wanted) await show(step);
  }
  if (playing === token) seek(wanted);
}

const togglePlay = () => (playing ? seek(wanted) : play().catch(fail));

// Returns the nearest `chosen` step beyond `from` in that direction, if there is one.
function nearest(from, direction, chosen) {
  for (let step = from + direction; subject.first <= step && step <= subject.last; step += direction) {
    if (chosen(step)) return step;
  }
  return null;
}

const toEvent = (direction) => seek(nearest(wanted, direction, subject.isEvent) ?? wanted);
const toRoot = (direction) => seek(nearest(wanted, direction, subject.isRoot) ?? wanted);

const KEYS = {
  " ": togglePlay,
  ArrowLeft: (event) => (event.shiftKey ? toEvent(-1) : seek(wanted - 1)),
  ArrowRight: (event) => (event.shiftKey ? toEvent(1) : seek(wanted + 1)),
  "[": () => toRoot(-1),
  "]": () => toRoot(1),
  Home: () => seek(subject.first),
  End: () => seek(subject.last),
  b: () => byId("boxes").click(),
  B: () => byId("boxes").click(),
  x: () => byId("exact").click(),
  X: () => byId("exact").click(),
};

function onKey(event) {
  const { key, target, ctrlKey, altKey, metaKey } = event;
  const typing = target.matches("input[type=text]") || (target.id === "step" && key !== " " && target.value !== String(wanted));
  const activating = key === " " && target.matches("summary, #boxes, #exact, #divergence button, #more-lanes:focus-visible, nav button");
  // Many keyboards type a bracket with AltGr or Option, which arrive as Alt, or as Ctrl and Alt.
  const shortcut = metaKey || ((ctrlKey || altKey) && !(altKey && "[]".includes(key)));
  if (!Object.hasOwn(KEYS, key) || typing || activating || shortcut) return;
  event.preventDefault();
  KEYS[key](event);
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
  for (const [name, direction] of [["previous", -1], ["next", 1]]) {
    onClick(name, () => seek(wanted + direction));
    onClick(`${name}-event`, () => toEvent(direction));
    onClick(`${name}-root`, () => toRoot(direction));
  }
  onClick("link", copyLink);
  byId("boxes").addEventListener("change", ({ target }) => subject.showBoxes(target.checked));
  byId("exact").addEventListener("change", ({ target }) => {
    subject.showExact(target.checked);
    show(wanted).catch(fail);
  });
  byId("scrubber").addEventListener("input", ({ target }) => seek(target.valueAsNumber));
  byId("step").addEventListener("focus", () => playing && seek(wanted));
  byId("step").addEventListener("change", ({ target }) => seek(target.value ? Math.round(target.value) : wanted));
  addEventListener("keydown", onKey);
  addEventListener("hashchange", () => linkedStep() != null && seek(linkedStep()));
}

function offerWhatThereIs() {
  const has = (chosen) => nearest(subject.first - 1, 1, chosen) != null;
  const offer = (ids, offered) => ids.forEach((id) => byId(id)?.toggleAttribute("hidden", !offered));
  offer(["boxes-option", "boxes-key"], subject.hasBoxes);
  offer(["roots", "root-keys"], has(subject.isRoot));
  offer(["previous-event", "next-event", "event-keys"], has(subject.isEvent));
  for (const id of ["scrubber", "step"]) Object.assign(byId(id), { min: subject.first, max: subject.last });
  byId("length").textContent = `of ${subject.first ? `${number(subject.first)} to ` : ""}${number(subject.last)}`;
  subject.showBoxes(byId("boxes").checked);
  subject.showExact(byId("exact").checked);
}

function fail(error) {
  setPlaying(null);
  const old = typeof DecompressionStream === "undefined";
  showFailure(old ? new Refusal("This browser is too old to unpack the episode.") : error);
}

async function startPlayer(open) {
  try {
    subject = await open(seek);
    offerWhatThereIs();
    listen();
    await show(linkedStep() ?? subject.opening);
  } catch (error) {
    fail(error);
  }
}
