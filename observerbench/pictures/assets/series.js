// The lanes of numeric extras and observations. series.py thins them, and the reading is the step's own value.

const SERIES_SHOWN = 6;

function numbersAt(row, origin) {
  if (origin === "observation") return row.values ?? [];
  return (row.extras ?? []).flatMap(({ name, number, numbers }) => numbers?.map((item, index) => [`${name}[${index}]`, item]) ?? [[name, number]]);
}

function seriesLane({ name, origin, spans: listed }, index) {
  const spans = listed.map(([step, low, high]) => ({ x: step - about.first, low, high }));
  return {
    ...plot(spans, (y) => spanShape(spans, origin === "extra" ? "model" : "observed", y), []),
    name,
    height: 30,
    further: index >= SERIES_SHOWN,
    value: (mark, row) => number(numbersAt(row, origin).find(([found]) => found === name)?.[1]),
  };
}

function seriesLanes({ series, left_out }) {
  const button = byId("more-lanes");
  const name = (all) => {
    const fewer = left_out ? `Fewer plots (${number(left_out)} more numbers have none)` : "Fewer plots";
    button.textContent = all ? fewer : counted(series.length - SERIES_SHOWN, "more plot");
  };
  button.addEventListener("click", () => name(byId("lanes").classList.toggle("all")));
  button.hidden = series.length <= SERIES_SHOWN;
  name(false);
  return series.map(seriesLane);
}
