
// The list of runs. It is filtered and sorted here.

const SHOWN_AT_FIRST = 250;
const MOST_KEY_COLUMNS = 12;
const ticked = new Set(asked().runs?.split(","));
let store, shownAtMost = SHOWN_AT_FIRST;

function trendOf({ trend }) {
  const values = trend.filter(isKnown);
  if (values.length < 2) return "";
  const least = Math.min(...values), span = Math.max(...values) - least;
  const points = values.map((value, index) => `${(72 * index) / (values.length - 1)},${span ? 17 - (16 * (value - least)) / span : 9}`);
  return svg("svg", { class: "trend", width: 72, height: 18, "aria-hidden": true }, svg("polyline", { points: points.join(" ") }));
}

const own = (values, name) => (Object.hasOwn(values, name) ? values[name] : null);

// The labels, and the config keys in which the runs that have them differ.
function keyColumns(runs) {
  return ["labels", "config"].flatMap((kind) => {
    const names = [...new Set(runs.flatMap((run) => Object.keys(run[kind])))].sort();
    const differs = (name) => new Set(runs.map((run) => own(run[kind], name)).filter((value) => value != null)).size > 1;
    return names.filter((name) => kind === "labels" || runs.length === 1 || differs(name)).map((name) => {
      const value = (run) => own(run[kind], name);
      return { name, key: `${kind}.${name}`, value, cell: (run) => el("span", { class: kind === "labels" && value(run) ? "chip" : "", title: value(run) ?? "" }, value(run)) };
    });
  });
}

function columnsFor(runs, keys) {
  const field = (name, key, cell = (run) => run[key], kind) => ({ name, key, value: (run) => run[key], cell, kind });
  const amount = (name, key) => field(name, key, (run) => number(run[key]), "number");
  const tick = (some) => (on) => {
    for (const { run_id } of some) on ? ticked.add(run_id) : ticked.delete(run_id);
    change({ runs: [...ticked].join(",") });
  };
  const all = tickBox("all", "Choose all", runs.every((run) => ticked.has(run.run_id)), tick(runs));
  return [
    { name: all, kind: "tick", cell: (run) => tickBox(run.run_id, `Choose ${run.run_id}`, ticked.has(run.run_id), tick([run])) },
    field("run", "run_id", (run) => el("a", { id: `run-${run.run_id}`, href: addressOf("/episodes", { runs: run.run_id }) }, run.run_id)),
    ...(runs.some((run) => run.run_name) ? [field("name", "run_name")] : []),
    field("status", "status", (run) => statusOf(run.status)),
    amount("recent return", "recent"),
    ...(runs.some((run) => run.reward_source !== "environment") ? [field("rewards", "reward_source")] : []),
    { name: "trend", cell: trendOf },
    field("game", "game"),
    field("policy", "policy"),
    amount("episodes", "episodes"),
    amount("steps", "steps"),
    ...keys.slice(0, MOST_KEY_COLUMNS),
    field("started, UTC", "started_at", (run) => faint(moment(run.started_at).slice(0, 16))),
  ];
}

// NAME=VALUE must be a label or a config entry exactly. Any other word may be part of anything.
function matches(run, words) {
  const { run_id, run_name, status, game, policy, labels, config } = run;
  const entries = [{ run: run_id, status, game, policy }, run_name ? { name: run_name } : {}, labels, config].flatMap(Object.entries).map(([name, value]) => [name.toLowerCase(), value.toLowerCase()]);
  return words.every((word) => {
    const [, name, value] = /^([^=]+)=(.+)$/.exec(word) ?? [];
    const equal = (found) => found === value || (found !== "" && Number(found) === Number(value));
    return entries.some(([key, found]) => (name ? key === name && equal(found) : `${key}=${found}`.includes(word)));
  });
}

// What is missing or not a number goes last, either way.
function ordered(runs, { value }, descending) {
  const lacks = (found) => found == null || found === "NaN";
  return [...runs].sort((one, other) => {
    const [a, b] = [value(one), value(other)];
    return lacks(a) || lacks(b) ? lacks(a) - lacks(b) : (descending ? -1 : 1) * inOrder(a, b);
  });
}

function drawLinks(found) {
  const chosen = store.runs.filter((run) => ticked.has(run.run_id));
  const meant = chosen.length ? chosen : found;
  const runs = meant.length === store.runs.length ? null : meant.map((run) => run.run_id).join(",");
  for (const name of ["curves", "episodes"]) Object.assign(byId(`to-${name}`), { href: addressOf(`/${name}`, { runs }), hidden: !meant.length });
  byId("to-curves").textContent = `Curves of ${counted(meant.length, "run")}`;
}

function runTable(found) {
  const order = asked().sort ? asked() : { sort: "started_at", descending: true };
  const keys = keyColumns(found), columns = columnsFor(found, keys);
  const sorted = ordered(found, columns.find(({ key }) => key === order.sort) ?? columns.at(-1), order.descending);
  const more = el("button", { type: "button" }, `Show all ${number(found.length)}`);
  more.addEventListener("click", () => {
    shownAtMost = Infinity;
    drawRuns();
  });
  const unshown = keys.length > MOST_KEY_COLUMNS && ` ${counted(keys.length - MOST_KEY_COLUMNS, "more key")} can be filtered by, and seen on a run’s own page.`;
  const sources = found.some((run) => run.reward_source !== "environment") && " Wrapped rewards may not be the environment’s own. Where they are mixed, only the environment’s own count.";
  return [
    listing(columns, sorted.slice(0, shownAtMost), order, change),
    found.length > shownAtMost && el("p", { class: "pager" }, more),
    el("p", { class: "note" }, "The recent return is the mean of the last 100 episodes that the environment or a step limit ended. Config keys have a column where these runs differ.", sources, unshown),
  ];
}

function drawRuns() {
  const words = (asked().find ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const { runs, waiting, unreadable } = store, found = runs.filter((run) => matches(run, words));
  byId("count").textContent = (words.length ? `${number(found.length)} of ` : "") + number(runs.length) + (waiting ? `, with ${number(waiting)} still to read…` : "");
  drawLinks(found);
  drawFaults(Object.values(unreadable));
  const none = runs.length
    ? state("No run matches", "Each word must be in a run’s id, name, status, game, policy, labels or config.")
    : state("No runs yet", "Record one, and it appears here: ", onStore("obench record --task atari_pong"));
  fill(byId("view"), found.length ? runTable(found) : none);
}

function change(changes) {
  history.replaceState(null, "", withAsked(changes));
  if (store) keepingFocus(drawRuns);
}

byId("find").value = asked().find ?? "";
byId("find").addEventListener("input", ({ target }) => change({ find: target.value }));
follow("runs", () => ({}), (data) => {
  store = data;
  drawRuns();
});
