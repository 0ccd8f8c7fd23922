
// The workspace: which charts there are for the shown runs, and the one axis, cursor and zoom that they share.

const catalogs = {}; // by their source: runs, scalars or steps
const charts = new Map();
let choice, extent, highlighted, highlightTimer, askSteps, askScalars, isRestored;

const logNames = () => asked().log?.split("\n") ?? [];
const toggleLog = (name) => change({ log: (logNames().includes(name) ? logNames().filter((other) => other !== name) : [...logNames(), name]).join("\n") });

// Returns the two ends of the axis, in steps or milliseconds.
function axisWindow() {
  const [from, to] = [asked().from, asked().to].map(Number);
  return from >= 0 && to > from && to <= 2 ** 53 ? [Math.floor(from), Math.ceil(to)] : [0, extent];
}

function zoomTo(start, end) {
  const [from, to] = [start, end].map((x) => Math.max(Math.round(x / onAxis(1)), 0));
  const isAll = from <= 0 && to >= extent;
  history.pushState(history.state, "", location.href); // so that Back undoes it
  for (const chart of charts.values()) chart.drawn = null; // one that was dragged has moved by itself
  change({ from: isAll ? null : from, to: isAll ? null : Math.max(to, from + 2) });
}

function zoomBy(factor, shift) {
  const [from, to] = axisWindow(), span = Math.min((to - from) * factor, extent);
  const start = Math.min(Math.max((from + to) / 2 + shift * span - span / 2, 0), extent - span);
  zoomTo(onAxis(start), onAxis(start + span));
}

function moveCursor(x) {
  for (const chart of charts.values()) chart.showCursor(x);
  if (x != null) return;
  byId("readout").hidden = true;
  for (const { output } of choice?.lines ?? []) if (output?.value) output.value = "";
}

function highlight(key) {
  clearTimeout(highlightTimer); // the pointer may only be passing
  highlightTimer = setTimeout(() => {
    highlighted = key;
    for (const chart of charts.values()) chart.refresh();
  }, 120);
}

// A scalar belongs to no episode, so it takes the task that its run trained on.
function splitByTask(spec) {
  const tasks = Map.groupBy(Object.entries(spec.runs), ([id]) => JSON.stringify(choice.byId.get(id).task));
  return [...tasks].sort().map(([task, runs]) => ({ ...spec, key: spec.id + task, task: { ...spec.task, ...JSON.parse(task) }, runs: Object.fromEntries(runs) }));
}

// Returns the words that tell a chart from the others of its game.
function taskWords({ task, name }, all) {
  const peers = all.filter((other) => other.task.game === task.game), differs = (field, among) => among.some((other) => other.task[field] !== task[field]);
  const alike = peers.filter((other) => other.name === name);
  const ownArguments = task.arguments.split(", ").filter((one) => peers.some((other) => !other.task.arguments.split(", ").includes(one)));
  const words = [
    task.game,
    task.agent || (differs("agent", alike) && "sum of all agents"),
    ownArguments.join(", "),
    (task.split !== "train" || differs("split", alike)) && task.split,
    differs("environment", alike.filter((other) => other.task.split === task.split)) && `environment ${task.environment}`,
    task.cut,
    task.has_wrapped_rewards && "wrapped rewards",
    task.wrappers && differs("wrappers", alike) && `under ${task.wrappers}`,
  ];
  return words.filter(Boolean).join(" · ");
}

function chartSpecs() {
  const { summary = "mean" } = asked();
  const specs = Object.entries(catalogs).flatMap(([source, catalog]) => catalog.charts.flatMap((chart) => {
    const runs = Object.entries(chart.runs).filter(([id]) => choice.shown.has(id)), [origin, ofEpisodes] = chart.section.split(" ");
    if (!runs.length || (ofEpisodes ?? summary) !== summary) return [];
    const name = ofEpisodes ? `${origin}: ${chart.name}` : chart.name;
    const spec = { ...chart, source, name, key: chart.id, section: source === "steps" ? "steps" : origin, runs: Object.fromEntries(runs) };
    return source === "scalars" ? splitByTask(spec) : [spec];
  }));
  const size = ({ runs }) => Object.values(runs).filter((run) => run.count).length;
  // The returns and lengths that most runs have come first, and the game's own return before the agent's.
  const rank = (spec) => (["return", "length"].includes(spec.section) ? -2 * size(spec) - (spec.task.split === "train") + (spec.name === "agent’s return" ? 1e9 : 0) : 0);
  return specs.sort((a, b) => rank(a) - rank(b)).map((spec) => {
    const withIds = (line) => ({ key: line.key, name: line.name, colour: line.colour, ids: line.members.map((run) => run.run_id).filter((id) => spec.runs[id]?.count) });
    return { ...spec, words: taskWords(spec, specs), lines: choice.lines.map(withIds).filter((line) => line.ids.length) };
  });
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    const chart = [...charts.values()].find((one) => one.element === target);
    if (chart) Object.assign(chart, { isInView: isIntersecting }).refresh();
    else if (isIntersecting && target.id === "section-steps") followSteps();
  }
});

function placeCharts(specs) {
  const wanted = new Set(specs.map((spec) => spec.key));
  for (const [key, chart] of charts) {
    if (wanted.has(key)) continue;
    watcher.unobserve(chart.element);
    chart.remove();
    charts.delete(key);
  }
  for (const name of ["return", "scalar", "length", "steps"]) {
    const section = byId(`section-${name}`), grid = section.lastElementChild, own = specs.filter((spec) => spec.section === name);
    own.forEach((spec, index) => {
      if (!charts.has(spec.key)) watcher.observe(charts.set(spec.key, new Chart()).get(spec.key).element);
      const chart = charts.get(spec.key);
      if (grid.children[index] !== chart.element) grid.insertBefore(chart.element, grid.children[index] ?? null);
      chart.update(spec);
    });
    // A section is drawn, and the steps are read, when it comes into view. So those below the scalars wait for them.
    const isEarly = !catalogs.scalars && ["length", "steps"].includes(name);
    section.hidden = isEarly || !(name === "steps" ? choice.shown.size : own.length);
  }
}

function whyNothing(specs) {
  if (!choice.runs.length) return catalogs.runs.waiting ? ["Reading the runs…"] : ["No runs yet", "Record one, and it appears here: ", onStore("obench record --task atari_pong")];
  if (!choice.found.length) return ["No run matches", "Compare a label or a config entry, as in lr>0.001, or give any part of a name."];
  if (!choice.shown.size) return ["No run is shown", "Tick some in the list."];
  return asked().named && specs.length ? ["No chart has that in its title"] : ["Nothing to draw yet", "A chart appears here as episodes end or scalars are logged."];
}

function drawCharts() {
  const { axis = "step", named = "" } = asked(), specs = chartSpecs();
  extent = specs.flatMap((spec) => Object.values(spec.runs)).reduce((most, run) => Math.max(most, run[axis === "time" ? "time" : "step"]), 1);
  const words = named.toLowerCase().split(/\s+/);
  const found = specs.filter((spec) => words.every((word) => `${spec.name} ${spec.words}`.toLowerCase().includes(word)));
  placeCharts(found);
  const [title, ...advice] = whyNothing(specs);
  fill(byId("nothing"), el("b", {}, title), advice);
  byId("nothing").hidden = found.length > 0;
  const { steps } = catalogs, hasSteps = specs.some((spec) => spec.section === "steps");
  byId("steps-state").textContent = !steps ? "Reading the steps…" : steps.waiting ? `${counted(steps.waiting, "run")} still to read…` : hasSteps ? "" : "These runs have none that is a number.";
  byId("section-steps").classList.toggle("unread", !steps);
  for (const id of ["earlier", "zoom-out", "later", "zoom-all"]) byId(id).disabled = !asked().to;
  drawFaults([...new Set(Object.values(catalogs).flatMap((catalog) => Object.values(catalog.unreadable)))]);
  const isWhole = Boolean(catalogs.scalars) && !catalogs.scalars.waiting && !catalogs.runs.waiting;
  byId("view").dataset.read = isWhole;
  if (isWhole && !isRestored) restoreScroll();
  isRestored ||= isWhole;
}

const shownRuns = () => ({ runs: choice && choice.shown.size < choice.runs.length ? [...choice.shown].join(",") || "none" : null });

function followCatalog(source) {
  return follow(source, shownRuns, (catalog) => {
    catalogs[source] = catalog;
    if (choice) drawCharts();
  });
}

function followSteps() {
  askSteps ??= followCatalog("steps");
}

function showSettings() {
  const { find = "", named = "", axis = "step", summary = "mean", smooth = 0 } = asked();
  for (const [id, value] of Object.entries({ find, named, axis, summary, smooth })) if (byId(id).value !== value) byId(id).value = value;
  byId("smoothing").value = (Number(smooth) || 0).toFixed(2);
}

function drawWorkspace(withList = true) {
  showSettings();
  if (!catalogs.runs) return;
  if (withList) {
    const before = choice?.shown;
    choice = chooseRuns(catalogs.runs.runs);
    keepingFocus(() => drawRunList(choice, catalogs.runs.waiting));
    if (!before) byId("run-list").querySelector(":checked")?.closest(".line").scrollIntoView({ block: "nearest" });
    else if ([...choice.shown].some((id) => !before.has(id))) for (const ask of [askScalars, askSteps]) ask?.({ quietly: true });
  }
  drawCharts();
  if (!catalogs.runs.waiting) drawBeingPlayed().catch(showFailure);
}

function change(changes) {
  history.replaceState(history.state, "", withAsked(changes));
  rememberView();
  drawWorkspace(["find", "runs", "hide", "group"].some((name) => name in changes));
}

function listenToWorkspace() {
  const on = (id, type, changes) => byId(id).addEventListener(type, ({ target }) => change(changes(target)));
  on("find", "input", ({ value }) => ({ find: value, runs: null }));
  on("named", "input", ({ value }) => ({ named: value }));
  on("group", "change", ({ value }) => ({ group: value }));
  on("tick-all", "change", ({ checked }) => ({ runs: checked ? null : "none", hide: null }));
  on("axis", "change", ({ value }) => ({ axis: value === "step" ? null : value, from: null, to: null }));
  on("summary", "change", ({ value }) => ({ summary: value === "mean" ? null : value }));
  on("smooth", "input", ({ valueAsNumber }) => ({ smooth: valueAsNumber || null }));
  const zooms = { earlier: [1, -0.5], "zoom-out": [2, 0], "zoom-in": [0.5, 0], later: [1, 0.5], "zoom-all": [Infinity, 0] };
  for (const [id, [factor, shift]] of Object.entries(zooms)) byId(id).addEventListener("click", () => zoomBy(factor, shift));
  byId("run-list").addEventListener("pointerleave", () => highlight(undefined));
  byId("being-played").addEventListener("keydown", ({ key }) => key === "Escape" && change(NO_POINT));
  addEventListener("popstate", () => drawWorkspace());
  addEventListener("scroll", () => moveCursor(null), { passive: true });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawWorkspace(false));
  watcher.observe(byId("section-steps"));
}

byId("chooser").open = innerWidth > 800;
showSettings();
listenToWorkspace();
follow("runs", () => ({}), (catalog) => {
  catalogs.runs = catalog;
  drawWorkspace();
});
askScalars = followCatalog("scalars");
warmUpPlots(() => !catalogs.runs);
