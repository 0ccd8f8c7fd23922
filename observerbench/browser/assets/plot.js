
// One chart's canvas. This is the only script that knows BokehJS, which draws it and lets the user drag to zoom.

const WARM_UP_AFTER_MS = 200; // a small store has answered by then
const libraryLoaded = new Promise((loaded) => (window.Bokeh?.Plotting ? loaded() : addEventListener("DOMContentLoaded", loaded)));
const styleValue = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();

const packed = (colour) => parseInt(`${colour.slice(1)}ff`, 16); // as Bokeh keeps it, and need not parse

// Bokeh paints at most every 17 ms. A request that overtakes a waiting one leaves the plot's `ready` pending for ever.
const afterNextPaint = () => new Promise((painted) => setTimeout(() => requestAnimationFrame(painted), 20));

function styleAxes(figure, { axis, log }) {
  const font = { major_label_text_color: styleValue("--faint"), major_label_text_font_size: "11px", major_label_text_font: "system-ui, sans-serif" };
  const [bottom] = figure.below, [left] = figure.left;
  for (const one of [bottom, left]) one.setv({ ...font, axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null, major_tick_out: 2 });
  for (const grid of figure.center) grid.grid_line_color = styleValue("--line");
  bottom.ticker.desired_num_ticks = 4;
  // Bokeh's own formatters give 1.000e+6, where a researcher expects 1M.
  bottom.formatter.doFormat = axis === "time" ? (ticks) => ticks.map(duration) : shortNumbers;
  if (axis === "time") bottom.ticker = new Bokeh.AdaptiveTicker({ base: 60, mantissas: [1, 2, 5, 10, 15, 30], desired_num_ticks: 4 });
  left.formatter = Object.assign(new Bokeh.BasicTickFormatter(), { doFormat: shortNumbers });
  if (!log) left.ticker.desired_num_ticks = 5;
}

const formats = {}; // making one takes far longer than using it
const formatOf = (notation, digits) => (formats[notation + digits] ??= new Intl.NumberFormat("en", { notation, maximumSignificantDigits: digits }));

// Formats an axis's ticks with as few digits as tell them apart.
function shortNumbers(values) {
  const isTiny = values.some((value) => value && Math.abs(value) < 1e-4), isHuge = values.some((value) => Math.abs(value) >= 1e15);
  for (let digits = 3; ; digits++) {
    const format = formatOf(isTiny || isHuge ? "scientific" : "compact", digits);
    const gap = Math.abs(values[1] - values[0]);
    const isExact = values.every((value) => !(Math.abs(Number(value.toPrecision(digits)) - value) > gap / 1000));
    if (isExact || digits === 15) return values.map((value) => (value ? format.format(value).replace("E", "e").replaceAll("-", "−") : "0"));
  }
}

function duration(seconds) {
  const [hours, minutes, rest] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60, Number((seconds % 60).toFixed(3))];
  return [hours && `${hours} h`, minutes && `${minutes} min`, rest && `${rest} s`].filter(Boolean).join(" ") || "0";
}

// Draws a plot out of sight. The first takes far longer than later ones, and is best paid for while the server reads.
async function warmUpPlots(isStillWanted) {
  await libraryLoaded;
  await new Promise((later) => setTimeout(later, WARM_UP_AFTER_MS));
  if (!isStillWanted()) return;
  const holder = document.body.appendChild(el("div", { style: "position: fixed; top: -300px; width: 300px; height: 200px" }));
  const plot = await makePlot(holder, { axis: "step" }, () => {}), look = { colour: "#000000", alpha: 1 };
  await plot.draw({ lines: [{ xs: [0, 1], ys: [0, 1], width: 1, ...look }], dots: [{ x: 0, y: 0, size: 1, ...look }] }, [0, 1], [0, 1]);
  plot.remove();
  holder.remove();
}

// `kind` has the `axis` and whether the scale is `log`. `zoomed` is given the two ends of a stretch that the user chose.
async function makePlot(holder, kind, zoomed) {
  await libraryLoaded;
  Bokeh.logger.set_level("warn");
  // Bokeh would take a button that is held for 0.3 s before it moves for a long press, and ignore the drag.
  Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 3_600_000;
  const [across, up] = [new Bokeh.Range1d({ start: 0, end: 1 }), new Bokeh.Range1d({ start: 1, end: 10 })];
  const figure = Bokeh.Plotting.figure({
    x_range: across,
    y_range: up,
    y_axis_type: kind.log ? "log" : "linear",
    // A finger that drags must scroll the page.
    tools: matchMedia("(pointer: coarse)").matches ? [] : [new Bokeh.BoxZoomTool({ dimensions: "width" })],
    toolbar_location: null,
    context_menu: null,
    sizing_mode: "stretch_both",
    min_border_left: 50,
    min_border_right: 16,
    background_fill_color: null,
    border_fill_color: null,
    outline_line_color: null,
  });
  styleAxes(figure, kind);
  const field = (name) => ({ field: name }), sources = {};
  const source = (name, ...columns) => (sources[name] = new Bokeh.ColumnDataSource({ name, data: Object.fromEntries([...columns, "colour", "alpha"].map((column) => [column, []])) }));
  figure.patches({ xs: field("xs"), ys: field("ys"), fill_color: field("colour"), fill_alpha: field("alpha"), line_color: null, source: source("bands", "xs", "ys") });
  figure.scatter({ x: field("x"), y: field("y"), size: field("size"), fill_color: field("colour"), fill_alpha: field("alpha"), line_color: null, source: source("dots", "x", "y", "size") });
  figure.multi_line({ xs: field("xs"), ys: field("ys"), line_color: field("colour"), line_alpha: field("alpha"), line_width: field("width"), source: source("lines", "xs", "ys", "width") });
  figure.scatter({ x: field("x"), y: field("y"), marker: "x", size: 10, line_width: 2.5, line_color: field("colour"), line_alpha: field("alpha"), source: source("marks", "x", "y") });
  let isOurs = false, timer, view;
  across.change.connect(() => {
    if (isOurs) return;
    clearTimeout(timer);
    timer = setTimeout(() => zoomed(across.start, across.end));
  });
  return {
    // `layers` has the rows of each of the four sources.
    async draw(layers, [start, end], [bottom, top]) {
      isOurs = true;
      across.setv({ start, end });
      up.setv({ start: bottom, end: top });
      isOurs = false;
      for (const [name, rows] of Object.entries(layers)) {
        sources[name].data = Object.fromEntries(Object.keys(sources[name].data).map((column) => [column, rows.map((row) => (column === "colour" ? packed(row.colour) : row[column]))]));
      }
      if (view) return Promise.race([view.ready, afterNextPaint()]);
      view = await Bokeh.Plotting.show(figure, holder);
      await view.ready;
    },
    toScreen: (x, y) => [view.frame.x_scale.compute(x), view.frame.y_scale.compute(y)],
    xAt: (left) => view.frame.x_scale.invert(left),
    frame: () => view.frame.bbox,
    remove() {
      figure.document.views_manager.clear();
      Bokeh.documents.splice(Bokeh.documents.indexOf(figure.document), 1);
    },
  };
}
