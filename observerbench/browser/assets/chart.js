
// One game's curves. A point is an episode, and can be reached by mouse, finger or keys.

const MARGIN = { left: 46, right: 14, top: 10, bottom: 38 };
const REACH_PIXELS = { mouse: 24, touch: 40 };
const COLOURS = ["#2f6fe4", "#e8730c", "#14a06b", "#d6409f", "#8e5be8", "#0ea5c6", "#b59400", "#dc3d43"];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

const colourAt = (index) => `color: ${COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 60% 50%)`}`;
const swatch = (curve) => el("span", { class: "key", style: curve.colour });

function scale(values, from, to, most) {
  let least = values.reduce((a, b) => Math.min(a, b)), greatest = values.reduce((a, b) => Math.max(a, b));
  if (least === greatest) [least, greatest] = [least - (Math.abs(least) || 1), least + (Math.abs(least) || 1)];
  const power = 10 ** Math.floor(Math.log10((greatest - least) / most));
  const gap = [1, 2, 5, 10, 20].map((factor) => factor * power).find((gap) => (greatest - least) / gap <= most);
  const ticks = Array.from({ length: most + 1 }, (_, index) => (Math.ceil(least / gap) + index) * gap).filter((tick) => tick <= greatest);
  return Object.assign((value) => Math.round((from + ((value - least) / (greatest - least)) * (to - from)) * 10) / 10, { ticks });
}

function axes(x, y, width, height) {
  const label = (left, top, anchor, words) => svg("text", { x: left, y: top, "text-anchor": anchor }, words);
  const short = (value) => (Math.abs(value) >= 1000 ? compact.format(value).replace("-", "−") : number(value));
  return [
    svg("path", { class: "grid", d: y.ticks.map((tick) => `M${MARGIN.left} ${y(tick)}H${width - MARGIN.right}`).join("") }),
    ...y.ticks.map((tick) => label(MARGIN.left - 8, y(tick) + 4, "end", short(tick))),
    ...x.ticks.map((tick) => label(x(tick), height - 20, "middle", short(tick))),
    label(width - MARGIN.right, height - 4, "end", "global step"),
  ];
}

function curveShape({ line, points, colour }, x, y) {
  const edge = (bins, column) => bins.map((bin) => `${x(bin[0])} ${y(bin[column])}`).join("L");
  return svg(
    "g",
    { style: colour, class: points.length < 30 ? "few" : "" },
    svg("path", { class: "band", d: `M${edge(line, 3)}L${edge([...line].reverse(), 2)}Z` }),
    svg("path", { class: "dots", d: points.map(([step, value]) => `M${x(step)} ${y(value)}h0`).join("") }),
    svg("path", { class: "mean", d: `M${edge(line, 1)}` }),
  );
}

function legendOf(curves, shapes) {
  const entry = (curve, index) => {
    const item = el("a", { href: addressOf("/episodes", { runs: curve.runs.join(",") }) }, swatch(curve), curve.name, curve.runs.length > 1 && faint(` (${counted(curve.runs.length, "run")})`));
    const pick = (on) => () => shapes.forEach((shape, other) => shape.classList.toggle("dimmed", on && other !== index));
    for (const [type, on] of Object.entries({ mouseenter: true, focus: true, mouseleave: false, blur: false })) item.addEventListener(type, pick(on));
    return item;
  };
  return el("div", { class: "legend" }, curves.map(entry));
}

function nearestPoint(points, left, top) {
  const away = (point) => Math.hypot(point.left - left, point.top - top);
  const point = points.reduce((best, other) => (away(other) < away(best) ? other : best));
  return { point, distance: away(point) };
}

// Left and right go along a curve, ten at a time with Shift. Up and down go to the next curve.
function pointAfterKey({ key, shiftKey }, from, curves) {
  const along = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[key], across = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (!along && !across) return null;
  if (!from) return curves[0].placed.at(key === "End" ? -1 : 0);
  const { placed } = from.curve;
  if (along) return placed[Math.min(Math.max(placed.indexOf(from) + along * (shiftKey ? 10 : 1), 0), placed.length - 1)];
  return nearestPoint(curves.at((curves.indexOf(from.curve) + across) % curves.length).placed, from.left, from.top).point;
}

// By game, so that the choice outlasts a live run's updates.
const chosenEpisodes = new Map();

// Returns the line that says which point is chosen.
function followChoice(plot, { game, curves }, measure) {
  const points = curves.flatMap((curve) => curve.placed);
  const ring = plot.appendChild(svg("circle", { class: "ring", r: 0 }));
  const reading = el("p", { class: "reading", "aria-live": "polite" }, faint("Each dot is an episode. Choose one to watch it."));
  let chosen, pointer;
  const choose = (point) => {
    if (!point || point === chosen) return;
    const { left, top, curve, step, value, id } = (chosen = point);
    chosenEpisodes.set(game, id);
    filled(ring, { cx: left, cy: top, r: 5.5, style: curve.colour }, []);
    const words = el("span", {}, `${measure} `, el("b", {}, number(value)), ` at global step ${number(step)}`);
    fill(reading, el("span", {}, swatch(curve), curve.name), words, el("a", { class: "button main", href: episodeAddress(id) }, `Watch ${id}`));
  };
  const aim = ({ clientX, clientY }) => {
    const { left, top } = plot.getBoundingClientRect();
    const { point, distance } = nearestPoint(points, clientX - left, clientY - top);
    const near = distance <= (REACH_PIXELS[pointer] ?? REACH_PIXELS.touch);
    plot.classList.toggle("near", near);
    if (near) choose(point);
    return near;
  };
  const watch = () => location.assign(episodeAddress(chosen.id));
  plot.addEventListener("pointerdown", (event) => (pointer = event.pointerType));
  plot.addEventListener("pointermove", (event) => (pointer = event.pointerType) === "mouse" && aim(event));
  // A finger hides what it is on, so it only chooses.
  plot.addEventListener("click", (event) => aim(event) && pointer === "mouse" && watch());
  plot.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && chosen) watch();
    const point = !event.altKey && !event.metaKey && pointAfterKey(event, chosen, curves);
    if (point) event.preventDefault();
    choose(point);
  });
  choose(points.find(({ id }) => id === chosenEpisodes.get(game)));
  return reading;
}

function drawChart(card, chart, measure, height) {
  const { game, curves } = chart;
  const width = card.clientWidth - 2 * parseFloat(getComputedStyle(card).paddingLeft);
  const all = curves.flatMap((curve) => curve.points);
  const x = scale([0, ...all.map(([step]) => step)], MARGIN.left, width - MARGIN.right, Math.max(Math.floor(width / 90), 4));
  const y = scale(all.map(([, value]) => value), height - MARGIN.bottom, MARGIN.top, 7);
  curves.forEach((curve, index) => {
    curve.colour = colourAt(index);
    curve.placed = curve.points.map(([step, value, id]) => ({ step, value, id, curve, left: x(step), top: y(value) }));
  });
  const shapes = curves.map((curve) => curveShape(curve, x, y));
  const help = `The ${measure} of ${game}. The arrow keys choose an episode, and Enter opens it.`;
  const plot = svg("svg", { id: `chart-${game}`, width, height, tabindex: 0, role: "application", "aria-label": help }, axes(x, y, width, height), shapes);
  fill(card, heading(game, `${measure}, in bins of ${counted(chart.width, "step")}`), legendOf(curves, shapes), plot, followChoice(plot, chart, measure));
}
