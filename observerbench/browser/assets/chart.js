
// One chart: its title, what it draws and leaves out, its readout, and the way from a point to the steps.

const REACH_PIXELS = { mouse: 12, touch: 32 };
const IN_READOUT = 12;
const FEW_LINES = 8;
const SMUDGE_SHARE = 0.05;
const ROUNDING = 1e-12; // averaging and smoothing move a constant by less than this share of it
// For each reason, its words and the filter that lists such episodes.
const LEFT_OUT = {
  open: [(count) => `${counted(count, "episode")} that did not reach an end`, "not finished and end_reason is distinct from 'step_limit' and not superseded"],
  superseded: [(count) => `${number(count)} that a later attempt superseded`, "superseded"],
  branch: [(count) => `${counted(count, "episode")} played on from a step of another`, "parent_episode_id is not null"],
  absent: [(count) => `${counted(count, "episode")} without this value`],
  gaps: [(count) => `${counted(count, "step")} at which it was None, NaN or infinite`],
};
const onAxis = (x) => (asked().axis === "time" ? x / 1000 : x); // the server counts milliseconds
const placeWords = (x) => (asked().axis === "time" ? `After ${duration(x)}` : `Global step ${number(Math.round(x))}`);
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });
const reading = (value) => (Math.abs(value) >= 1e-4 && Math.abs(value) < 1e4 ? precise.format(value).replace("-", "−") : number(value));
const swatch = (line) => el("span", { class: "key", style: `color: ${line.colour}` });

// TensorBoard's smoothing: an exponential moving average, without the bias towards zero at its start.
// What cannot be drawn takes no part, or on a logarithmic scale a run of zeros would sink without end.
function smoothed(values, weight, isDrawable) {
  if (!weight) return values;
  let sum = 0, total = 0;
  return values.map((value) => {
    if (!isDrawable(value)) return value;
    [sum, total] = [sum * weight + value, total * weight + 1];
    return sum / total;
  });
}

function nearestIndex(xs, x) {
  const after = xs.findIndex((one) => one >= x);
  return after < 0 ? xs.length - 1 : after > 0 && x - xs[after - 1] < xs[after] - x ? after - 1 : after;
}

// Text that a spreadsheet would run as a formula gets a leading apostrophe.
const csvCell = (value) => (typeof value === "string" ? `"${(/^\s*[=+\-@]|^[\t\r]/.test(value) ? "'" : "") + value.replaceAll('"', '""')}"` : (value ?? ""));

class Chart {
  lines = [];
  isInView = false;

  constructor() {
    this.title = el("h3");
    this.logButton = el("button", { type: "button", class: "log", title: "Logarithmic scale" }, "log");
    this.holder = el("div", { class: "canvas" });
    this.cursor = el("div", { class: "cursor", hidden: "" });
    this.ring = el("div", { class: "ring", hidden: "" });
    this.area = el("div", { class: "plot", tabindex: 0, role: "application" }, this.holder, this.cursor, this.ring);
    this.legend = el("p", { class: "legend" });
    this.notes = el("div", { class: "notes" });
    const download = el("button", { type: "button", class: "download", title: "Download what is drawn" }, "CSV");
    this.element = el("article", { class: "card chart" }, el("header", {}, this.title, this.logButton, download), this.area, this.legend, this.notes);
    download.addEventListener("click", () => this.download());
    this.logButton.addEventListener("click", () => toggleLog(this.spec.name));
    this.listen();
  }

  // `spec` has the chart's `source`, `id`, `name` and `words`, each run's summary in `runs`, and its `lines`.
  update(spec) {
    this.spec = spec;
    if (this.title.textContent !== `${spec.name} ${spec.words}`) fill(this.title, spec.name, " ", el("small", {}, spec.words));
    this.area.setAttribute("aria-label", `${spec.name}, ${spec.words}. Arrow keys go from dot to dot, and Enter opens one.`);
    this.element.dataset.title = `${spec.name} · ${spec.words}`;
    this.area.hidden = !spec.lines.length;
    for (const button of this.element.querySelectorAll("header button")) button.hidden = !spec.lines.length;
    this.refresh();
  }

  async remove() {
    this.isInView = false;
    this.element.remove();
    await this.working;
    this.plot?.remove();
  }

  // Asks for the lines if they are not those that it has, and draws them. Out of view, it only marks that as due.
  refresh() {
    const { source, id, lines, runs } = this.spec, { axis = "step", smooth = 0 } = asked(), [first, last] = axisWindow();
    const query = { chart: id, lines: lines.map((line) => line.ids.join(".")).join(","), first, last, axis };
    const style = { axis, log: logNames().includes(this.spec.name), smooth: Number(smooth) || 0, highlighted, dark: matchMedia("(prefers-color-scheme: dark)").matches };
    const data = JSON.stringify([query, lines.map((line) => line.ids.map((run) => runs[run].count))]);
    this.wanted = { source, query, style, data, look: JSON.stringify([data, style, lines.map(({ name, colour }) => [name, colour])]) };
    this.logButton.setAttribute("aria-pressed", style.log);
    if (!lines.length) [this.lines, this.drawn] = [[], this.wanted];
    this.element.setAttribute("aria-busy", this.wanted.look !== this.drawn?.look);
    if (this.wanted.look === this.drawn?.look) this.drawNotes();
    else if (this.isInView) this.working ??= this.catchUp().catch((error) => this.fail(error)).finally(() => (this.working = null));
  }

  fail(error) {
    showFailure(error);
    this.hasFailed = true;
    if (error.name === "Refusal" && !error.isLasting) setTimeout(() => this.refresh(), POLL_MS);
  }

  async catchUp() {
    while (this.isInView && this.wanted.look !== this.drawn?.look) {
      const { wanted, spec } = this;
      const fetching = wanted.data !== this.answer?.data && fetchData(`${wanted.source}/chart`, wanted.query);
      const [fetched] = await Promise.all([fetching, this.preparePlot(wanted.style)]);
      if (fetched) this.answer = { data: wanted.data, ...fetched };
      if (wanted.data !== this.wanted.data) continue;
      await this.draw(spec, wanted);
      this.drawn = wanted;
      if (this.hasFailed) [this.hasFailed, byId("failure").hidden] = [false, true];
    }
    this.element.setAttribute("aria-busy", this.wanted.look !== this.drawn?.look);
  }

  // Makes the canvas while the server thins the lines. Another axis, scale or theme needs a new one.
  async preparePlot(style) {
    const kind = JSON.stringify([style.axis, style.log, style.dark]);
    if (kind === this.kind) return;
    this.plot?.remove();
    this.plot = null;
    this.made = await makePlot(this.holder, style, zoomTo);
    this.kind = kind;
  }

  async draw(spec, { query, style }) {
    const unit = onAxis(1), placed = (dot) => ({ ...dot, x: dot.x * unit, y: Number(dot.y) });
    const numbers = Array.from(new Float64Array(bytesOf(this.answer.numbers).buffer));
    this.isDrawable = (value) => Number.isFinite(value) && (!style.log || value > 0);
    const smooth = (values) => smoothed(values, style.smooth, this.isDrawable);
    this.lines = this.answer.lines.map((line, index) => {
      const [x, means, low, high, runs] = [line.x, line.y, line.low, line.high, line.runs].map(([first, stop] = [0, 0]) => numbers.slice(first, stop));
      const shapes = { y: smooth(means), low: smooth(low), high: smooth(high) };
      return { ...line, ...spec.lines[index], ...shapes, means, x: x.map((one) => one * unit), runs: line.runs && runs, dots: line.dots.map(placed), not_finite: line.not_finite.map(placed) };
    });
    this.span = [query.first, Math.max(query.last, query.first + 1)].map(onAxis);
    const [bottom, top] = this.valueRange(style.log);
    this.markHeight = style.log ? top * (bottom / top) ** 0.03 : top - 0.03 * (top - bottom);
    this.drawNotes();
    fill(this.legend, this.lines.length <= FEW_LINES && this.lines.map((line) => el("span", { title: line.name }, swatch(line), line.name)));
    const margin = asked().to ? 0 : (this.span[1] - this.span[0]) / 100;
    await this.made.draw(this.layers(style, bottom), [this.span[0] - margin, this.span[1] + margin], [bottom, top]);
    this.plot = this.made;
  }

  valueRange(log) {
    const isInside = (x) => this.span[0] <= x && x <= this.span[1];
    const inside = this.lines.flatMap((line) => [...[line.y, line.low, line.high].flatMap((values) => values.filter((_, index) => isInside(line.x[index]))), ...line.dots.map((dot) => dot.y)]);
    const values = (inside.length ? inside : this.lines.flatMap((line) => line.y)).filter(this.isDrawable).map(log ? Math.log : Number);
    const [least, greatest] = values.length ? [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b))) : [0, 1];
    const isFlat = greatest - least <= ROUNDING * Math.abs(least);
    const margin = isFlat ? Math.abs(least) / 10 || 1 : (greatest - least) * 0.07;
    return [least - margin, greatest + margin].map(log ? Math.exp : Number);
  }

  layers({ highlighted }, bottom) {
    const isMany = this.lines.length > 3 * FEW_LINES, hasIt = this.lines.some((line) => line.key === highlighted);
    const shown = (value) => (this.isDrawable(value) ? value : NaN), layers = { bands: [], dots: [], lines: [], marks: [] };
    const isSparse = this.lines.reduce((count, line) => count + line.dots.length, 0) < 80;
    for (const line of this.lines) {
      const { colour, x } = line, isLit = line.key === highlighted, strength = hasIt && !isLit ? 0.12 : 1;
      const banded = x.map((_, index) => index).filter((index) => Number.isFinite(line.low[index]) && this.isDrawable(line.high[index]));
      const outline = [...banded.map((index) => [x[index], line.high[index]]), ...banded.reverse().map((index) => [x[index], shown(line.low[index]) || (this.isDrawable(0) ? 0 : bottom)])];
      if (banded.length) layers.bands.push({ xs: outline.map(([x]) => x), ys: outline.map(([, y]) => y), colour, alpha: 0.16 * strength });
      layers.lines.push({ xs: x, ys: line.y.map(shown), colour, alpha: strength, width: isLit ? 2.5 : isMany ? 1 : 1.8 });
      layers.dots.push(...line.dots.filter((dot) => this.isDrawable(dot.y)).map(({ x, y }) => ({ x, y, colour, size: isSparse ? 7 : 3.5, alpha: (isSparse ? 0.75 : 0.4) * strength })));
      // A point with no neighbour makes no stroke. That is all there is of a short run beside long ones.
      const lone = x.map((_, index) => index).filter((index) => [-1, 0, 1].every((away) => this.isDrawable(line.y[index + away]) === !away));
      layers.dots.push(...lone.map((index) => ({ x: x[index], y: line.y[index], colour, size: 5, alpha: strength })));
      layers.marks.push(...line.not_finite.map(({ x }) => ({ x, y: this.markHeight, colour, alpha: strength })));
    }
    return layers;
  }

  leftOut(words, reason, where) {
    const { source, runs, task } = this.spec;
    if (source === "scalars") return `${words}, which SQL has in the view scalars`;
    const ids = Object.keys(runs).filter((id) => runs[id].left_out[reason]), quoted = (text) => `'${text.replaceAll("'", "''")}'`;
    const href = addressOf("/episodes", { runs: ids.join(","), where: `${where} and game = ${quoted(task.game)} and split = ${quoted(task.split)}` });
    return where ? el("a", { href, title: "List them" }, words) : words;
  }

  // The axis is that of the longest run, on which far shorter ones are only a smudge.
  zoomOffer() {
    const end = Math.max(...Object.values(this.spec.runs).map((run) => run[asked().axis === "time" ? "time" : "step"]));
    if (!this.spec.lines.length || !end || end > axisWindow()[1] * SMUDGE_SHARE || axisWindow()[0] > 0) return false;
    const button = el("button", { type: "button" }, "Zoom in");
    button.addEventListener("click", () => zoomTo(0, onAxis(end * 1.02)));
    return el("p", {}, `There is no value after ${asked().axis === "time" ? duration(onAxis(end)) : `step ${number(end)}`}. `, button);
  }

  drawNotes() {
    const runs = Object.entries(this.spec.runs), total = (count) => runs.reduce((sum, [, run]) => sum + (count(run) ?? 0), 0);
    const reasons = Object.entries(LEFT_OUT).map(([reason, [words, where]]) => [total((run) => run.left_out[reason]), (count) => this.leftOut(words(count), reason, where)]);
    if (asked().axis === "time") reasons.push([total((run) => run.untimed), (count) => `${counted(count, "episode")} with no time, which the axis of steps has`]);
    if (logNames().includes(this.spec.name)) {
      const below = this.lines.flatMap((line) => [...line.y, ...line.dots.map((dot) => dot.y)]).filter((value) => value <= 0).length;
      reasons.push([below, (count) => `${counted(count, "point")} at or below 0, which the linear scale has`]);
    }
    const leftOut = reasons.filter(([count]) => count).flatMap(([count, words], index) => [index > 0 && "; ", words(count)]);
    const unverified = runs.filter(([, run]) => run.left_out.unverified).map(([id]) => id);
    const marked = this.lines.reduce((count, line) => count + line.not_finite_count, 0);
    const notes = [
      marked > 0 && el("p", { class: "bad" }, `× marks ${counted(marked, "value")} that ${marked > 1 ? "are" : "is"} NaN or infinite, and in no mean.`),
      unverified.length > 0 && el("p", { class: "warn" }, `${counted(total((run) => run.left_out.unverified), "episode")} of ${unverified.map((id) => nameOf(choice.byId.get(id))).join(", ")} will have a return once verified: `, onStore(`obench replay ${unverified.join(" ")} --verify`)),
      leftOut.length > 0 && el("p", {}, "Left out: ", leftOut, "."),
      this.zoomOffer(),
    ].filter(Boolean);
    if (notes.map((note) => note.textContent).join("") !== this.notes.textContent) fill(this.notes, notes);
  }

  download() {
    const rows = this.lines.flatMap((line) => [
      ...line.x.map((x, index) => [line.name, "line", x, line.y[index], line.means[index], line.low[index], line.high[index], line.runs?.[index] ?? 1]),
      ...this.pointsOf(line).map((dot) => [line.name, "dot", dot.x, dot.y, null, null, null, null, dot.run, dot.episode]),
    ]);
    const names = ["line", "kind", asked().axis === "time" ? "seconds" : "global_step", "value", "unsmoothed", "low", "high", "runs", "run_id", "episode_id"];
    const text = [names, ...rows.map((row) => names.map((_, index) => csvCell(row[index])))].map((row) => `${row.join(",")}\n`).join("");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    el("a", { href, download: `${`${this.spec.name} ${this.spec.words}`.replace(/[^\p{L}\p{N}]+/gu, "-")}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  pointsOf = (line) => [...line.dots.filter((dot) => this.isDrawable(dot.y)), ...line.not_finite].sort((a, b) => a.x - b.x);
  screenOf = ({ x, y }) => this.plot.toScreen(x, Number.isFinite(y) ? y : this.markHeight);

  // Returns the dot within `reach` of a place on the canvas, if there is one, and each line's point at that x, the nearest first.
  near([left, top], reach) {
    const distance = (point) => Math.hypot(...this.screenOf(point).map((value, index) => value - [left, top][index]));
    const dots = this.lines.flatMap((line) => this.pointsOf(line).map((dot) => ({ line, dot, away: distance(dot) })));
    const found = dots.reduce((best, one) => (one.away < best.away ? one : best), { away: reach });
    const x = found.dot?.x ?? this.plot.xAt(left), slack = Math.max(onAxis(this.answer.width), (this.span[1] - this.span[0]) / 50);
    const points = this.lines.filter((line) => line.x[0] - slack <= x && x <= line.x.at(-1) + slack).map((line) => {
      const index = nearestIndex(line.x, x);
      return { line, index, away: Math.abs(this.screenOf({ x, y: line.y[index] })[1] - top) || 0 };
    });
    return { ...found, x, points: points.sort((a, b) => a.away - b.away) };
  }

  showCursor(x) {
    const [left] = x != null && this.plot && this.isInView ? this.plot.toScreen(x, 1) : [NaN], frame = left && this.plot.frame();
    this.cursor.hidden = !(left >= frame.left && left <= frame.right);
    if (!this.cursor.hidden) this.cursor.style.cssText = `left: ${left}px; top: ${frame.top}px; height: ${frame.height}px`;
    this.ring.hidden = true;
  }

  read({ x, line, dot, points }, { withLink = false } = {}) {
    moveCursor(x);
    const row = ({ line, index }) => {
      const interval = Number.isFinite(line.low[index]) && ` ${reading(line.low[index])} to ${reading(line.high[index])}`;
      const unsmoothed = line.y[index] !== line.means[index] && ` unsmoothed ${reading(line.means[index])}`;
      return el("tr", {}, el("td", {}, swatch(line), line.name), el("td", {}, el("b", {}, reading(line.y[index]))), el("td", {}, faint(interval, line.runs && ` (${counted(line.runs[index], "run")})`, unsmoothed)));
    };
    const nearest = points.slice(0, IN_READOUT).sort((a, b) => b.line.y[b.index] - a.line.y[a.index]);
    const what = dot && (dot.episode ? (withLink ? el("a", { href: episodeAddress(dot.episode) }, `Open ${dot.episode}`) : `episode ${dot.episode}`) : nameOf(choice.byId.get(dot.run)));
    const others = points.length > IN_READOUT && faint(`The list of runs has all ${number(points.length)}.`);
    const played = withLink && !dot && points.length > 0 && el("button", { type: "button" }, "Episodes played then");
    if (played) played.addEventListener("click", () => this.open({ x, points }));
    fill(byId("readout"), el("b", {}, placeWords(x)), dot && el("p", { class: "dot" }, swatch(line), el("b", {}, reading(dot.y)), " · ", what), el("table", {}, nearest.map(row)), others, played);
    const values = new Map(points.map(({ line, index }) => [line.key, reading(line.y[index])]));
    for (const { key, output } of choice.lines) if (output) output.value = values.get(key) ?? "";
    const [left, top] = this.screenOf({ x, y: dot?.y });
    Object.assign(this.ring, { hidden: !dot }).style.cssText = `left: ${left}px; top: ${top}px; color: ${line?.colour}`;
    this.area.classList.toggle("near", Boolean(dot));
    placeReadout(this.area.getBoundingClientRect(), left, withLink);
  }

  // An episode's dot leads to that episode, and any other place to the episodes that were being played then.
  open({ x, dot, points: [point] }) {
    if (dot?.episode) return location.assign(episodeAddress(dot.episode));
    if (dot) showBeingPlayed({ at: dot.step, of: dot.run }, this.element);
    else if (point) showBeingPlayed({ [asked().axis === "time" ? "after" : "at"]: Math.max(Math.round(x / onAxis(1)), 0), of: point.line.ids.join(",") }, this.element);
  }

  listen() {
    const placeOf = ({ clientX, clientY }, { left, top } = this.area.getBoundingClientRect()) => [clientX - left, clientY - top];
    const nearEvent = (event) => this.near(placeOf(event), REACH_PIXELS[event.pointerType] ?? REACH_PIXELS.touch);
    let pressed;
    this.area.addEventListener("pointermove", (event) => this.plot && event.pointerType === "mouse" && (event.buttons ? moveCursor(null) : this.read(nearEvent(event))));
    this.area.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && moveCursor(null));
    this.area.addEventListener("pointerdown", (event) => (pressed = event), true);
    this.area.addEventListener("pointerup", (event) => {
      if (!this.plot || event.button || !(Math.hypot(event.clientX - pressed?.clientX, event.clientY - pressed?.clientY) < 6)) return;
      const found = nearEvent(event);
      if (event.pointerType !== "mouse" && (found.dot?.episode || !found.dot)) this.read(found, { withLink: true });
      else this.open(found);
    }, true);
    this.area.addEventListener("keydown", (event) => this.plot && this.onKey(event));
    this.area.addEventListener("blur", ({ relatedTarget }) => byId("readout").contains(relatedTarget) || moveCursor(null));
  }

  onKey(event) {
    const stride = event.shiftKey ? 10 : 1, lines = this.lines.filter((line) => this.pointsOf(line).length);
    const moves = { ArrowLeft: [0, -stride], ArrowRight: [0, stride], ArrowUp: [-1, 0], ArrowDown: [1, 0], Home: [0, -Infinity], End: [0, Infinity], Enter: [0, 0] };
    if (!Object.hasOwn(moves, event.key) || !lines.length || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [across, along] = moves[event.key], [wasLine, wasX] = this.chosen ?? [0, null];
    const place = (wasLine + across + lines.length) % lines.length, line = lines[place], dots = this.pointsOf(line);
    const from = wasX == null ? -1 : across || dots[this.chosen[2]]?.x !== wasX ? nearestIndex(dots.map((dot) => dot.x), wasX) : this.chosen[2];
    const index = Math.min(Math.max(from + along, 0), dots.length - 1), dot = dots[index];
    this.chosen = [place, dot.x, index];
    const found = { ...this.near(this.screenOf(dot), 0), x: dot.x, line, dot };
    if (event.key === "Enter") this.open(found);
    else this.read(found);
  }
}

// Puts the readout beside the cursor, on the side that has room, or on a narrow screen under the chart.
function placeReadout(area, left, takesClicks) {
  const box = Object.assign(byId("readout"), { hidden: false }), x = area.left + left, isNarrow = innerWidth <= 800;
  box.classList.toggle("touched", takesClicks);
  const across = isNarrow ? (innerWidth - box.offsetWidth) / 2 : x + 24 + box.offsetWidth < innerWidth ? x + 20 : x - 20 - box.offsetWidth;
  const down = Math.min(isNarrow ? area.bottom : area.top, innerHeight - box.offsetHeight - 8);
  box.style.cssText = `left: ${Math.max(across, 4)}px; top: ${Math.max(down, 4)}px`;
}
