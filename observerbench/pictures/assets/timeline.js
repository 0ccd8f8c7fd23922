// Lanes across the page's steps. Their x counts steps from the page's first, and their y runs from 0 at the top to 1.

const LENGTH = Math.max(about.last - about.first, 1);
const SNAP_PIXELS = { mouse: 6, touch: 16 };
const LINE_COLUMNS = 800;
const BAR_COLUMNS = 200;

const path = (kind, d) => svg("path", { class: kind, d });

// The columns are runs of steps, each no wider than a pixel or so, however long the episode is.
function columnsOf(marks, most) {
  const size = Math.ceil(marks.length / most);
  return Array.from({ length: Math.ceil(marks.length / size) }, (_, index) => {
    return { x: index * size, marks: marks.slice(index * size, (index + 1) * size) };
  });
}

// Returns, for each column that has values, the least `low` and the greatest `high`.
function spansOf(marks, low, high) {
  return columnsOf(marks, LINE_COLUMNS).flatMap(({ x, marks }) => {
    const known = marks.filter((mark) => isKnown(mark[low]) && isKnown(mark[high]));
    if (!known.length) return [];
    return { x, low: Math.min(...known.map((mark) => mark[low])), high: Math.max(...known.map((mark) => mark[high])) };
  });
}

// `anchors` are values that the scale includes, whatever the spans have.
function plot(spans, draw, anchors = [0]) {
  const least = Math.min(...anchors, ...spans.map((span) => span.low));
  const greatest = Math.max(...anchors, ...spans.map((span) => span.high));
  const y = (value) => (greatest === least ? 0.5 : 0.06 + (0.88 * (greatest - value)) / (greatest - least));
  return {
    height: 48,
    note: `${number(least)} to ${number(greatest)}`,
    shapes: [least <= 0 && greatest >= 0 && path("zero", `M0 ${y(0)}H${LENGTH}`), draw(y)],
  };
}

// After a reward that is not finite the score is not either, and its line stops.
function scoreLane(marks) {
  const spans = spansOf(marks, "score", "score");
  const end = marks.findLastIndex((mark) => isKnown(mark.score));
  const stairs = (y) => spans.map(({ x }) => `H${x}V${y(marks[x].score)}`).join("");
  const line = (y) => end >= 0 && path("score", `M0 ${y(marks[0].score)}${stairs(y)}H${end}V${y(marks[end].score)}`);
  const points = marks.at(-1).scored + marks.at(-1).lost > 0;
  return {
    ...plot(spans, line),
    name: about.total_reward == null ? "Agent’s score" : "Score",
    value: (mark) => number(mark.score) + (points ? ` (${mark.scored} scored, ${mark.lost} lost)` : ""),
  };
}

// In a game of several agents, each one's score stands in place of their sum.
function agentLanes(allMarks) {
  const names = [...new Set(allMarks.flatMap((mark) => (mark.agents ?? []).map(([name]) => name)))];
  return names.map((name, index) => {
    let score = 0;
    const scores = allMarks.map(({ agents = [] }) => ({ score: [score, (score += Number(agents.find(([other]) => other === name)?.[1] ?? 0))][0] }));
    const lane = scoreLane(scores.slice(about.first, about.last + 1));
    return { ...lane, name: `Score of ${name}`, height: names.length > 3 ? 24 : 36, value: (mark, row) => number(scores[row.step].score) };
  });
}

// Where rewards are rare, the lane of events has them.
function rewardLanes(marks) {
  const played = marks.slice(0, about.last < about.steps ? undefined : -1), isScaled = played.some((mark) => "given" in mark);
  const lane = (name, rewardOf) => {
    const spans = spansOf(played.map((mark) => ({ reward: rewardOf(mark) })), "reward", "reward");
    return { ...plot(spans, (y) => spanShape(spans, "score", y)), name, height: 26, value: (mark, row) => (row.step < about.steps ? number(rewardOf(mark)) : "") };
  };
  if (marks.some((mark) => mark.agents)) return [];
  const isDense = played.some((mark) => mark.reward && !mark.isEvent);
  return [(isDense || isScaled) && lane("Reward", (mark) => mark.reward ?? 0), isScaled && lane("Agent’s reward", (mark) => mark.given ?? mark.reward ?? 0)];
}

// Where agents take turns, each has a lane of its own actions.
const actionLanes = (marks) => [...new Set(marks.map((mark) => mark.mover))].map((mover) => actionLane(marks, mover));

// Draws a row for each action that was chosen, darker where it was chosen more.
function actionLane(allMarks, mover) {
  const actionOf = (mark) => (mark.mover === mover ? mark.action : null), marks = allMarks.map((mark) => ({ action: actionOf(mark) }));
  const chosen = [...new Set(marks.map((mark) => mark.action).filter((action) => action != null))].sort((a, b) => a - b);
  if (!chosen.length) return null;
  const rowOf = new Map(chosen.map((action, row) => [action, row])), shades = [[], [], [], []];
  for (const { x, marks: some } of columnsOf(marks, BAR_COLUMNS)) {
    for (const [action, times] of grouped(some.filter((mark) => mark.action != null), (mark) => mark.action)) {
      shades[Math.ceil((shades.length * times.length) / some.length) - 1].push(`M${x} ${rowOf.get(action) / chosen.length}h${Math.min(some.length, LENGTH - x)}v${1 / chosen.length}H${x}Z`);
    }
  }
  const name = (action) => (about.actions[action] || about.atari ? actionName(action) : `${action}`);
  return {
    name: mover == null ? "Action" : `Action of ${mover}`,
    height: Math.min(Math.max(6 * chosen.length, 20), 54),
    note: chosen.length > 1 ? `${name(chosen[0])} (top) to ${name(chosen.at(-1))}` : "",
    value: (mark) => (actionOf(mark) == null ? "" : name(mark.action)),
    shapes: shades.map((cells, shade) => svg("path", { class: "acted area", d: cells.join(""), opacity: (shade + 1) / shades.length })),
  };
}

// Nothing was measured between scattered values, so no line joins them.
function spanShape(spans, kind, y) {
  const edge = (list, side) => list.map((span) => `${span.x} ${y(span[side])}`).join("L");
  if (spans.length > 1 && spans.length * 4 > Math.min(LENGTH * 2, LINE_COLUMNS)) {
    return path(`${kind} band`, `M${edge(spans, "high")}L${edge([...spans].reverse(), "low")}Z`);
  }
  return path(`${kind} tick`, spans.map(({ x, low, high }) => `M${x} ${y(high) - 0.03}V${y(low) + 0.03}`).join(""));
}

function modelLane(marks, name, low, high, value) {
  const spans = spansOf(marks, low, high);
  return spans.length ? { ...plot(spans, (y) => spanShape(spans, "model", y)), name, value } : null;
}

function ticks(marks, kind, chosen, top = 0, bottom = 1) {
  const lines = columnsOf(marks, LINE_COLUMNS).filter((column) => column.marks.some(chosen));
  return path(`tick ${kind}`, lines.map(({ x, marks }) => `M${x + marks.findIndex(chosen)} ${top}V${bottom}`).join(""));
}

function eventLane(marks) {
  const count = marks.filter((mark) => mark.isEvent).length;
  if (!count && !about.atari) return null;
  return {
    name: "Events",
    height: 20,
    note: counted(count, "event"),
    snapsTo: (mark) => mark.isEvent,
    value: (mark) => (mark.isEvent ? (mark.events?.map(spaced).join(", ") ?? `reward ${signed(mark.reward)}`) : ""),
    shapes: [
      ticks(marks, "good", (mark) => mark.isEvent && mark.reward > 0, 0, 0.65),
      ticks(marks, "bad", (mark) => mark.isEvent && !(mark.reward > 0), 0.35, 1),
    ],
  };
}

function stickyLane(marks) {
  if (!about.atari || about.total_reward == null) return null;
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
  const snapsTo = (mark) => mark.root;
  const count = marks.filter(snapsTo).length;
  const shapes = [ticks(marks, "model", snapsTo)];
  return count ? { name: "Branch roots", height: 12, note: counted(count, "root"), value: () => "", snapsTo, shapes } : null;
}

function livesLane(marks) {
  const losesLife = (mark) => mark.events?.includes("life_lost");
  const count = marks.filter(losesLife).length;
  const lane = { name: "Lives lost", height: 12, note: `${number(count)} in all`, value: (mark) => number(mark.lives) };
  return count ? { ...lane, snapsTo: losesLife, shapes: [ticks(marks, "bad", losesLife)] } : null;
}

function drawLane(lane) {
  const { name, height, note, value, shapes, further } = lane;
  const reading = el("span");
  const diverged = divergedAt() == null ? null : Math.max(divergedAt() - about.first, 0);
  const after = diverged != null && diverged <= LENGTH && [path("diverged", `M${diverged} 0H${LENGTH}V1H${diverged}Z`), path("bad", `M${diverged} 0V1`)];
  const plotted = svg("svg", { height, viewBox: `0 0 ${LENGTH} 1`, preserveAspectRatio: "none" }, shapes, after);
  const label = el("p", {}, el("b", {}, name), reading, el("small", {}, note));
  lane.element = el("div", { class: further ? "lane further" : "lane" }, label, plotted);
  byId("cursor").before(lane.element);
  return (mark, row) => (reading.textContent = value(mark, row));
}

function drawAxis() {
  const most = Math.min(Math.max(Math.floor(byId("axis").clientWidth / 75), 2), 6);
  const power = 10 ** Math.floor(Math.log10(Math.max(LENGTH / most, 1)));
  const gap = [1, 2, 5, 10].map((factor) => factor * power).find((gap) => LENGTH / gap <= most);
  for (let x = 0; x < LENGTH * 0.97; x += gap) {
    byId("axis").append(el("span", { style: `left: ${(100 * x) / LENGTH}%` }, (x ? "" : "step ") + number(about.first + x)));
  }
}

// A tick is far thinner than a finger, so in a lane of ticks the nearest within reach is taken.
function snapped(marks, x, reach, chosen) {
  for (let away = 0; chosen && away <= reach; away++) {
    const found = [x - away, x + away].find((near) => marks[near] && chosen(marks[near]));
    if (found != null) return found;
  }
  return x;
}

function followPointer(marks, lanes, seek) {
  const area = byId("lanes");
  let snapsTo;
  const follow = (event) => {
    const { left, width } = area.getBoundingClientRect();
    const reach = ((SNAP_PIXELS[event.pointerType] ?? SNAP_PIXELS.touch) / width) * LENGTH;
    seek(about.first + snapped(marks, Math.round(((event.clientX - left) / width) * LENGTH), reach, snapsTo));
  };
  area.addEventListener("pointerdown", (event) => {
    snapsTo = lanes.find((lane) => lane.element.contains(event.target))?.snapsTo;
    area.setPointerCapture(event.pointerId);
    if (event.pointerType !== "touch") follow(event); // a finger may be about to scroll
  });
  for (const type of ["pointermove", "pointerup"]) {
    area.addEventListener(type, (event) => area.hasPointerCapture(event.pointerId) && follow(event));
  }
}

// Returns the function that moves the cursor.
function setUpTimeline(allMarks, plots, seek) {
  const marks = allMarks.slice(about.first, about.last + 1);
  const range = ({ worst, best }) => (best == null ? "" : [...new Set([worst, best].map(number))].join(" to "));
  const lanes = [
    ...(allMarks.some((mark) => mark.agents) ? agentLanes(allMarks) : [scoreLane(marks)]),
    ...rewardLanes(marks),
    eventLane(marks),
    livesLane(marks),
    stickyLane(marks),
    modelLane(marks, "Estimate", "estimate", "estimate", (mark) => number(mark.estimate)),
    modelLane(marks, "Predicted values", "worst", "best", range),
    rootLane(marks),
    ...actionLanes(marks),
    ...seriesLanes(plots),
  ].filter(Boolean);
  const readings = lanes.map(drawLane);
  drawAxis();
  followPointer(marks, lanes, seek);
  return (step, row) => {
    byId("cursor").style.left = `${(100 * (step - about.first)) / LENGTH}%`;
    for (const read of readings) read(allMarks[step], row);
  };
}
