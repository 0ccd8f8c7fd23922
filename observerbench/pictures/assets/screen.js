// The picture, over it the boxes and velocities of the same step, and beside it the agent's own frame.

const ARROW_FRAMES = 8; // as in overlay.py
const CONTROLS_HEIGHT = 130;
const BELOW_THE_PICTURE = 450; // on a phone: the header, the controls and the first of what was logged
const AGENT_SHARE = 0.3;
const canvas = byId("picture");

function paint(target, picture) {
  if (picture && target.dataset.sized !== `${picture.width}×${picture.height}`) {
    target.dataset.sized = `${picture.width}×${picture.height}`;
    [target.width, target.height] = [picture.width, picture.height];
    fitScreen();
  }
  const context = target.getContext("2d");
  if (picture) context.putImageData(picture, 0, 0);
  else context.clearRect(0, 0, target.width, target.height);
}

function whyNoPicture() {
  const { fault, diverged_at } = about.pictures;
  return diverged_at == null ? fault : `Replay differs from the recording at step ${number(diverged_at)}, so nothing exact can be shown here.`;
}

function drawScreen(picture, row, awaited) {
  paint(canvas, picture);
  const [title, words] = byId("no-picture").children;
  title.textContent = awaited ? "Replaying…" : "No picture";
  words.textContent = awaited ? `The picture appears when the replay reaches step ${number(row.step)}.` : whyNoPicture();
  byId("no-picture").hidden = Boolean(picture);
  const seen = (row.observation?.objects ?? []).filter((object) => object.bbox).map(objectMark);
  fill(byId("overlay"), awaited ? [] : [...seen, ...(row.boxes ?? []).map(foundMark)]);
}

function drawAgent(picture) {
  const observed = picture && picture.width > 1;
  paint(byId("agent-picture"), observed && picture);
  const absence = picture ? "Its wrappers took this step" : about.agent?.fault;
  byId("agent").lastElementChild.textContent = observed ? `The agent’s newest frame, ${picture.width}×${picture.height}` : absence;
}

// The outline lies just outside the box, so that it hides none of the object.
const outline = ([x, y, width, height]) => svg("rect", { x: x - 0.5, y: y - 0.5, width: width + 1, height: height + 1 });

function objectMark({ id, bbox, velocity }) {
  const [x, y, width, height] = bbox;
  return svg("g", { class: id }, outline(bbox), velocity?.some(Boolean) && arrow(x + width / 2, y + height / 2, velocity));
}

// A name has the same colour at every step.
const colourOf = (name) => `color: hsl(${[...name].reduce((hue, letter) => (hue * 47 + letter.codePointAt(0)) % 360, 0)} 100% 72%)`;

const foundMark = ({ extractor, object, bbox }) =>
  svg("g", { class: "found", style: colourOf(object) }, outline(bbox), svg("title", {}, `${object}, by ${extractor}`));

function arrow(x, y, [vx, vy]) {
  const length = Math.hypot(vx, vy) * ARROW_FRAMES;
  const transform = `translate(${x} ${y}) rotate(${(Math.atan2(vy, vx) * 180) / Math.PI})`;
  return svg("path", { transform, d: `M0 0H${length}m-2.4 -1.6l2.4 1.6l-2.4 1.6` });
}

// A whole number of device pixels for each of the game's keeps them all one size, and is worth a tenth of the room.
function fitScreen() {
  const { width, height } = canvas;
  const main = document.querySelector("main");
  const stacked = matchMedia("(max-width: 800px)").matches, share = matchMedia("(max-width: 1149px)").matches ? 0.5 : 0.38;
  const room = stacked ? main.clientWidth : Math.min(main.clientWidth * share, main.clientWidth - 400);
  const beside = about.agent_pictures ? Math.min(Math.round(room * AGENT_SHARE), 168) : 0;
  const wide = room - (beside && beside + 10);
  const tall = frameElement ? innerHeight * 0.42 : stacked ? Math.max(innerHeight - BELOW_THE_PICTURE, 160) : Math.max(innerHeight - main.offsetTop - CONTROLS_HEIGHT, 300);
  const most = Math.min(wide / width, tall / height) * devicePixelRatio;
  const scale = (Math.floor(most) >= 0.89 * most ? Math.floor(most) : most) / devicePixelRatio;
  // Until an environment has given a picture its size is unknown, and the room is for words.
  const blank = !about.atari && !canvas.hasAttribute("data-sized");
  const [across, down] = blank ? [Math.min(wide, 480), Math.min(tall, 280)] : [width * scale, height * scale];
  Object.assign(byId("screen").style, { width: `${across}px`, height: `${down}px` });
  canvas.style.imageRendering = scale * devicePixelRatio < 1 ? "auto" : ""; // dropping pixels would lose thin lines
  byId("agent").style.width = `${beside}px`;
  main.style.setProperty("--stage", `${Math.max(across + room - wide, 400)}px`);
  byId("overlay").setAttribute("viewBox", `0 0 ${width} ${height}`);
}

function setUpScreen() {
  byId("agent").hidden = !about.agent_pictures;
  addEventListener("resize", fitScreen);
  fitScreen();
}
