
// The table of runs. It is filtered and sorted here.

const SHOWN_AT_FIRST = 250;
let store, shownAtMost = SHOWN_AT_FIRST;

function trendOf({ trend }) {
  const values = trend.filter(isKnown);
  if (values.length < 2) return "";
  const least = Math.min(...values), span = Math.max(...values) - least;
  const points = values.map((value, index) => `${(72 * index) / (values.length - 1)},${span ? 17 - (16 * (value - least)) / span : 9}`);
  return svg("svg", { class: "trend", width: 72, height: 18, "aria-hidden": true }, svg("polyline", { points: points.join(" ") }));
}

// Returns columns for every label, the config keys in which the runs differ, and the key that they are sorted by.
function keyColumns(runs) {
  const differing = new Set(differingKeys(runs).map((key) => key.join(".")));
  return ["labels", "config"].flatMap((kind) => {
    const names = [...new Set(runs.flatMap((run) => Object.keys(run[kind])))].sort();
    const isShown = (key) => kind === "labels" || runs.length === 1 || differing.has(key) || key === asked().sort;
    return names.filter((name) => isShown(`${kind}.${name}`)).map((name) => {
      const value = (run) => own(run[kind], name);
      return { name, key: `${kind}.${name}`, value, cell: (run) => el("span", { class: kind === "labels" && value(run) ? "chip" : "", title: value(run) ?? "" }, value(run)) };
    });
  });
}

function columnsFor(runs) {
  const field = (name, key, cell = (run) => run[key], kind) => ({ name, key, value: (run) => run[key], cell, kind });
  const amount = (name, key) => field(name, key, (run) => number(run[key]), "number");
  const link = (run) => el("a", { id: `run-${run.run_id}`, href: addressOf("/episodes", { runs: run.run_id }) }, nameOf(run));
  return [
    { name: "run", key: "run_name", value: nameOf, cell: link, kind: "name" },
    field("status", "status", (run) => statusOf(run.status)),
    field("recent return", "recent", (run) => [run.recent_cut && el("small", { class: "warn" }, `${run.recent_cut} `), number(run.recent)], "number"),
    ...(runs.some((run) => run.reward_source !== "environment") ? [field("rewards", "reward_source")] : []),
    { name: "trend", cell: trendOf },
    field("game", "game"),
    field("policy", "policy"),
    amount("episodes", "episodes"),
    amount("steps", "steps"),
    ...keyColumns(runs),
    ...(runs.some((run) => run.run_name) ? [field("id", "run_id", (run) => command(run.run_id))] : []),
    field("started, UTC", "started_at", (run) => faint(utcTime(run.started_at).slice(0, 16))),
  ];
}

// Sorts runs by a column. What is missing or not a number goes last, either way.
function ordered(runs, { value }, descending) {
  const lacks = (found) => found == null || found === "NaN";
  return [...runs].sort((one, other) => {
    const [a, b] = [value(one), value(other)];
    return lacks(a) || lacks(b) ? lacks(a) - lacks(b) : (descending ? -1 : 1) * inOrder(a, b);
  });
}

function drawLinks(found) {
  const runs = found.length === store.runs.length ? null : found.map((run) => run.run_id).join(",");
  Object.assign(byId("to-episodes"), { href: addressOf("/episodes", { runs }), hidden: !found.length });
  Object.assign(byId("to-charts"), { href: addressOf("/", { find: asked().find }), hidden: !found.length, textContent: `Charts of ${counted(found.length, "run")}` });
}

function runTable(found) {
  const order = asked().sort ? asked() : { sort: "started_at", descending: true };
  const columns = columnsFor(found);
  const sorted = ordered(found, columns.find(({ key }) => key === order.sort) ?? columns.at(-1), order.descending);
  const more = el("button", { type: "button" }, `Show all ${number(found.length)}`);
  more.addEventListener("click", () => {
    shownAtMost = Infinity;
    drawRuns();
  });
  const sources = found.some((run) => run.reward_source !== "environment") && " Wrapped rewards may not be the environment’s own. Where they are mixed, only the environment’s own count.";
  return [
    listing(columns, sorted.slice(0, shownAtMost), order, change),
    found.length > shownAtMost && el("p", { class: "pager" }, more),
    el("p", { class: "note" }, "The recent return is the mean of the last 100 whole episodes of training, or of those that a step limit cut if a run has no others. Config keys have a column where these runs differ.", sources),
  ];
}

function drawRuns() {
  const { runs, waiting, unreadable } = store, { found, fault } = filterRuns(runs, asked().find);
  byId("count").textContent = (asked().find ? `${number(found.length)} of ` : "") + number(runs.length) + (waiting ? `, with ${number(waiting)} still to read…` : "");
  drawLinks(found);
  drawFaults(Object.values(unreadable));
  const none = runs.length
    ? state("No run matches", fault || "Compare a label or a config entry, as in lr>0.001, or give any part of a name.")
    : state("No runs yet", "Record one, and it appears here: ", onStore("obench record --task atari_pong"));
  fill(byId("view"), found.length ? runTable(found) : none);
}

function change(changes) {
  history.replaceState(null, "", withAsked(changes));
  rememberView();
  if (store) keepingFocus(drawRuns);
}

byId("find").value = asked().find ?? "";
byId("find").addEventListener("input", ({ target }) => change({ find: target.value }));
follow("runs", () => ({}), (data) => {
  const isFirst = !store;
  store = data;
  drawRuns();
  if (isFirst) requestAnimationFrame(() => restoreScroll());
}, { failed: () => fill(byId("view")) });
