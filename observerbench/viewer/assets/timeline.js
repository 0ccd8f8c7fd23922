// Lanes across the whole episode. Their x is the step, and their y runs from 0 at the top to 1.

const LENGTH = Math.max(about.steps, 1);
const LINE_COLUMNS = 800;
const BAR_COLUMNS = 200;

const path = (kind, d) => svg("path", { class: kind, d });

// Runs of steps, each no wider than a pixel or so, however long the episode is.
function columnsOf(marks, most) {
  const size = Math.ceil(marks.length / most);
  return Array.from({ length: Math.ceil(marks.length / size) }, (_, index) => {
    return { x: index * size, marks: marks.slice(index * size, (index + 1) * size) };
  });
}

// For each column that has values, the least `low` and the greatest `high`.
function spansOf(marks, low, high) {
  return columnsOf(marks, LINE_COLUMNS).flatMap(({ x, marks }) => {
    const known = marks.filter((mark) => mark[low] != null);
    if (!known.length) return [];
    return { x, low: Math.min(...known.map((mark) => mark[low])), high: Math.max(...known.map((mark) => mark[high])) };
  });
}

function plot(spans, draw) {
  const least = Math.min(0, ...spans.map((span) => span.low));
  const greatest = Math.max(0, ...spans.map((span) => span.high));
  const y = (value) => (greatest === least ? 0.5 : 0.06 + (0.88 * (greatest - value)) / (greatest - least));
  return {
    height: 48,
    note: `${number(least)} to ${number(greatest)}`,
    shapes: [path("zero", `M0 ${y(0)}H${LENGTH}`), draw(y)],
  };
}

function scoreLane(marks) {
  const spans = spansOf(marks, "score", "score");
  const stairs = (y) => spans.map(({ x }) => `H${x}V${y(marks[x].score)}`).join("");
  const points = marks.some((mark) => mark.events);
  return {
    ...plot(spans, (y) => path("score", `M0 ${y(0)}${stairs(y)}H${LENGTH}V${y(marks.at(-1).score)}`)),
    name: "Score",
    value: (mark) => number(mark.score) + (points ? ` (${mark.scored} scored, ${mark.lost} lost)` : ""),
  };
}

function modelLane(marks, name, low, high, value) {
  const spans = spansOf(marks, low, high);
  if (!spans.length) return null;
  const dense = spans.length > 1 && spans.length * 2 > Math.min(marks.length, LINE_COLUMNS / 2);
  const band = (y) => {
    const edge = (list, side) => list.map((span) => `${span.x} ${y(span[side])}`).join("L");
    return path("model band", `M${edge(spans, "high")}L${edge([...spans].reverse(), "low")}Z`);
  };
  // Nothing was measured between scattered values, so no line joins them.
  const bars = (y) => path("model tick", spans.map(({ x, low, high }) => `M${x} ${y(high) - 0.03}V${y(low) + 0.03}`).join(""));
  return { ...plot(spans, dense ? band : bars), name, value };
}

function ticks(marks, kind, chosen, top = 0, bottom = 1) {
  const lines = columnsOf(marks, LINE_COLUMNS).filter((column) => column.marks.some(chosen));
  return path(`tick ${kind}`, lines.map(({ x, marks }) => `M${x + marks.findIndex(chosen)} ${top}V${bottom}`).join(""));
}

function eventLane(marks) {
  const count = marks.filter((mark) => mark.isEvent).length;
  if (!count && !isAtari) return null;
  return {
    name: "Events",
    height: 20,
    note: counted(count, "event"),
    value: (mark) => (mark.isEvent ? (mark.events?.map(spaced).join(", ") ?? `reward ${signed(mark.reward)}`) : ""),
    shapes: [
      ticks(marks, "good", (mark) => mark.isEvent && mark.reward > 0, 0, 0.65),
      ticks(marks, "bad", (mark) => mark.isEvent && !(mark.reward > 0), 0.35, 1),
    ],
  };
}

function stickyLane(marks) {
  if (!isAtari) return null;
  const total = (list, name) => list.reduce((sum, mark) => sum + (mark[name] ?? 0), 0);
  const columns = columnsOf(marks, BAR_COLUMNS).map(({ x, marks }) => {
    return { x, width: Math.min(marks.length, LENGTH - x), share: total(marks, "sticky") / (total(marks, "frames") || 1) };
  });
  const highest = Math.max(...columns.map(({ share }) => share)) || 1;
  const bars = columns.map(({ x, width, share }) => `M${x} 1v${-share / highest}h${width * 0.8}V1Z`);
  return {
    name: "Sticky frames",
    height: 20,
    note: `${number(total(marks, "sticky"))} of ${counted(total(marks, "frames"), "frame")}`,
    value: (mark) => (mark.frames ? `${mark.sticky ?? 0} of ${mark.frames}` : ""),
    shapes: [path("sticky area", bars.join(""))],
  };
}

function rootLane(marks) {
  const count = marks.filter((mark) => mark.root).length;
  const shapes = [ticks(marks, "model", (mark) => mark.root)];
  return count ? { name: "Branch roots", height: 12, note: counted(count, "root"), value: () => "", shapes } : null;
}

function drawLane({ name, height, note, value, shapes }) {
  const reading = el("span");
  const diverged = divergedAt();
  const after = diverged != null && [path("diverged", `M${diverged} 0H${LENGTH}V1H${diverged}Z`), path("bad", `M${diverged} 0V1`)];
  const plotted = svg("svg", { height, viewBox: `0 0 ${LENGTH} 1`, preserveAspectRatio: "none" }, shapes, after);
  const label = el("p", {}, el("b", {}, name), reading, el("small", {}, note));
  byId("cursor").before(el("div", { class: "lane" }, label, plotted));
  return (mark) => (reading.textContent = value(mark));
}

function drawAxis() {
  const power = 10 ** Math.floor(Math.log10(Math.max(LENGTH / 6, 1)));
  const gap = [1, 2, 5, 10].map((factor) => factor * power).find((gap) => LENGTH / gap <= 6);
  for (let step = 0; step < LENGTH * 0.97; step += gap) {
    byId("axis").append(el("span", { style: `left: ${(100 * step) / LENGTH}%` }, step ? number(step) : "step 0"));
  }
}

// Returns the function that moves the cursor.
function setUpTimeline(marks, seek) {
  const range = ({ worst, best }) => (best == null ? "" : [...new Set([worst, best].map(number))].join(" to "));
  const lanes = [
    scoreLane(marks),
    eventLane(marks),
    stickyLane(marks),
    modelLane(marks, "Estimate", "estimate", "estimate", (mark) => number(mark.estimate)),
    modelLane(marks, "Predicted values", "worst", "best", range),
    rootLane(marks),
  ];
  const readings = lanes.filter(Boolean).map(drawLane);
  drawAxis();
  const area = byId("lanes");
  const follow = (event) => {
    const { left, width } = area.getBoundingClientRect();
    seek(Math.round(((event.clientX - left) / width) * LENGTH));
  };
  area.addEventListener("pointerdown", (event) => {
    area.setPointerCapture(event.pointerId);
    if (event.pointerType !== "touch") follow(event); // a finger may be about to scroll
  });
  for (const type of ["pointermove", "pointerup"]) {
    area.addEventListener(type, (event) => area.hasPointerCapture(event.pointerId) && follow(event));
  }
  return (step) => {
    byId("cursor").style.left = `${(100 * step) / LENGTH}%`;
    for (const read of readings) read(marks[step]);
  };
}
