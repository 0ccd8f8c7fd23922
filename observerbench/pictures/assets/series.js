// The lanes of numeric actions, extras, observations and infos. series.py thins them, and the reading is the step's own value.

const SERIES_SHOWN = 6;
const ACTIONS_SHOWN = 3;

// Returns each number in a JSON value with its path, as vectors.py names them.
function leavesOf(name, value) {
  if (value == null || typeof value !== "object") return [[name, value]];
  return Object.entries(value).flatMap(([key, item]) => leavesOf(Array.isArray(value) ? `${name}[${key}]` : `${name}.${key}`, item));
}

function numbersAt(row, origin) {
  if (origin === "action" || origin === "info") return leavesOf(origin, JSON.parse(row[`${origin}_json`] ?? "null"));
  if (origin === "observation") return row.values ?? [];
  return (row.extras ?? []).flatMap(({ name, number, numbers }) => numbers?.map((item, index) => [`${name}[${index}]`, item]) ?? [[name, number]]);
}

function seriesLane({ name, origin, spans: listed }, further) {
  const spans = listed.map(([step, low, high]) => ({ x: step - about.first, low, high }));
  return {
    ...plot(spans, (y) => spanShape(spans, { action: "acted", extra: "model" }[origin] ?? "observed", y), []),
    name,
    height: 30,
    further,
    value: (mark, row) => number(numbersAt(row, origin).find(([found]) => found === name)?.[1]),
  };
}

function seriesLanes({ series, left_out }) {
  const button = byId("more-lanes"), actions = series.filter(({ origin }) => origin === "action");
  // A robot's many joints must not hide the extras.
  const shown = new Set([...actions.slice(0, ACTIONS_SHOWN), ...series.slice(actions.length, actions.length + SERIES_SHOWN)]);
  const name = (all) => {
    const fewer = left_out ? `Fewer plots (${number(left_out)} more numbers have none)` : "Fewer plots";
    button.textContent = all ? fewer : counted(series.length - shown.size, "more plot");
  };
  button.addEventListener("click", () => name(byId("lanes").classList.toggle("all")));
  button.hidden = series.length === shown.size;
  name(false);
  return series.map((one) => seriesLane(one, !shown.has(one)));
}
