// The picture, and over it the boxes and velocities of the same step.

const ARROW_FRAMES = 8; // as in overlay.py
const CONTROLS_HEIGHT = 230;
const canvas = byId("picture");

function drawScreen(picture, observation) {
  if (picture && (picture.width !== canvas.width || picture.height !== canvas.height)) {
    [canvas.width, canvas.height] = [picture.width, picture.height];
    fitScreen();
  }
  const context = canvas.getContext("2d");
  if (picture) context.putImageData(picture, 0, 0);
  else context.clearRect(0, 0, canvas.width, canvas.height);
  byId("no-picture").hidden = Boolean(picture);
  fill(byId("overlay"), (observation?.objects ?? []).filter((object) => object.bbox).map(objectMark));
}

function objectMark({ id, bbox: [x, y, width, height], velocity }) {
  // The outline lies just outside the box, so that it hides none of the object.
  const box = svg("rect", { x: x - 0.5, y: y - 0.5, width: width + 1, height: height + 1 });
  return svg("g", { class: id }, box, velocity?.some(Boolean) && arrow(x + width / 2, y + height / 2, velocity));
}

function arrow(x, y, [vx, vy]) {
  const length = Math.hypot(vx, vy) * ARROW_FRAMES;
  const transform = `translate(${x} ${y}) rotate(${(Math.atan2(vy, vx) * 180) / Math.PI})`;
  return svg("path", { transform, d: `M0 0H${length}m-2.4 -1.6l2.4 1.6l-2.4 1.6` });
}

// A whole number of device pixels for each of the game's keeps them all one size, and is worth a tenth of the room.
function fitScreen() {
  const { width, height } = canvas;
  const main = document.querySelector("main");
  const stacked = matchMedia("(max-width: 800px)").matches;
  const wide = stacked ? main.clientWidth : Math.min(main.clientWidth * 0.5, main.clientWidth - 400);
  const tall = about.pictures.count || isAtari ? Math.max(innerHeight - CONTROLS_HEIGHT, 420) : 300;
  const most = Math.min(wide / width, tall / height) * devicePixelRatio;
  const scale = (Math.floor(most) >= 0.89 * most ? Math.floor(most) : most) / devicePixelRatio;
  Object.assign(byId("screen").style, { width: `${width * scale}px`, height: `${height * scale}px` });
  main.style.setProperty("--stage", `${Math.max(width * scale, 400)}px`);
  byId("overlay").setAttribute("viewBox", `0 0 ${width} ${height}`);
}

function setUpScreen() {
  const { fault, diverged_at } = about.pictures;
  byId("no-picture").lastChild.textContent =
    diverged_at == null ? fault : `Replay differs from the recording at step ${number(diverged_at)}, so nothing exact can be shown here.`;
  const showBoxes = () => byId("overlay").toggleAttribute("hidden", !byId("boxes").checked);
  byId("boxes").addEventListener("change", showBoxes);
  showBoxes();
  addEventListener("resize", fitScreen);
  fitScreen();
}
