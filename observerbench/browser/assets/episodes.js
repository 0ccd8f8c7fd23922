
// A page of episodes. The server filters and sorts them.

let ticked = history.state?.ticked ?? [];
let afterDrawing = () => restoreScroll();

function tick(id, on) {
  const others = ticked.filter((other) => other !== id);
  ticked = (on ? [...others, id] : others).slice(-2);
  for (const box of document.querySelectorAll(".tick input")) box.checked = ticked.some((one) => box.id === `tick-${one}`);
  byId("to-pair").disabled = ticked.length < 2;
  keep({ ticked });
}

function columnsFor({ episodes, run }) {
  const amount = (name, key, shown = number) => ({ name, key, kind: "number", cell: (row) => shown(row[key]) });
  const some = (column) => episodes.some((row) => row[column.key] != null) && column;
  const ofRun = JSON.parse(run?.labels ?? "{}"); // these stand above the list
  const ownLabels = (row) => Object.entries(row.labels).filter(([name, value]) => ofRun[name] !== value);
  const verdict = ([kind, words]) => el("span", { class: kind }, words);
  return [
    { name: "", kind: "tick", cell: ({ episode_id: id }) => tickBox(id, `Choose ${id}`, ticked.includes(id), (on) => tick(id, on)) },
    { name: "episode", key: "episode_id", cell: ({ episode_id: id }) => el("a", { id: `episode-${id}`, href: episodeAddress(id) }, id) },
    amount("return", "total_reward", (value) => (value == null ? el("span", { title: UNTIL_VERIFIED }, "–") : number(value))),
    episodes.some((row) => row.reward_source === "wrapped") && { name: "rewards", cell: (row) => row.reward_source },
    episodes.some((row) => row.agent_return != null && row.agent_return !== row.total_reward) && amount("agent’s return", "agent_return"),
    amount("steps", "steps"),
    some(amount("global step", "global_step")),
    some(amount("seed", "seed", (seed) => `${seed ?? "–"}`)),
    !run && episodes.some((row) => row.run_name) && { name: "run", cell: (row) => row.run_name },
    episodes.some((row) => row.split !== "train") && { name: "split", cell: (row) => row.split },
    !run && { name: "game", cell: (row) => row.game },
    !run && { name: "policy", cell: (row) => row.policy },
    { name: "end", key: "end_reason", cell: (row) => (row.end_reason ? el("span", { class: row.finished ? "" : "warn" }, spaced(row.end_reason), row.superseded && ", superseded") : statusOf("running")) },
    { name: "verification", cell: (row) => verdict(verdictOf(row)) },
    episodes.some((row) => ownLabels(row).length) && { name: "labels", kind: "labels", cell: (row) => chipsOf(Object.fromEntries(ownLabels(row))) },
  ].filter(Boolean);
}

function pager({ total, per_page }) {
  const page = Number(asked().page ?? 1), pages = Math.ceil(total / per_page);
  const button = (id, words, to) => {
    const found = Object.assign(el("button", { type: "button", id, "aria-label": `${id} page` }, words), { disabled: to < 1 || to > pages || to === page });
    found.addEventListener("click", () => go({ page: to }, id));
    return found;
  };
  const place = faint(`Page ${number(page)} of ${number(pages)}`);
  return pages > 1 && el("p", { class: "pager" }, button("first", "«", 1), button("previous", "‹ Back", page - 1), place, button("next", "Next ›", page + 1), button("last", "»", pages));
}

function aboutRun({ run_id, run_name, policy, status, started_at, config, labels }, game) {
  const open = byId("run").querySelector("details")?.open;
  const parts = [el("b", {}, run_name ?? "Run", " ", command(run_id)), el("span", {}, game && `${game} played by `, policy), statusOf(status), faint(`started ${utcTime(started_at)}`), chipsOf(JSON.parse(labels))];
  return [el("p", {}, parts), config !== "{}" && el("details", open ? { open } : {}, el("summary", {}, "Config"), el("pre", {}, config))];
}

function nothing({ run, total, per_page }) {
  const pages = Math.ceil(total / per_page);
  if (total) return state(`There ${pages > 1 ? "are" : "is"} only ${counted(pages, "page")}`, el("a", { href: withAsked({ page: pages }) }, "Go to the last"));
  if (asked().where) return state("No episode passes this filter", "It is SQL on the view episodes, as for ", command("--where"), ". For its columns: ", command("obench sql"));
  if (run && run.status !== "running") {
    return state("This run recorded no episodes", "An offline score or an observer’s own task has metrics in their place: ", onStore(`obench compare ${run.run_id}`));
  }
  return state("No episodes yet", "They appear here as they are recorded, by ", command("obench record"), " or ", command("start_run"), ".");
}

function drawEpisodes(data) {
  const { episodes, total, runs, run, faults, missing } = data, order = { sort: "episode_id", ...asked() };
  byId("count").textContent = `${number(total)} ${asked().where ? "found, searching" : "in"} ${counted(runs, "run")}`;
  drawFaults(faults);
  fill(byId("run"), run && aboutRun(run, episodes[0]?.game));
  const notes = [
    missing.length > 0 && el("p", { class: "note warn" }, `No longer in the store: ${missing.join(", ")}.`),
    /return|reward|^steps/.test(order.sort) && episodes.length > 0 && el("p", { class: "note" }, "Finished episodes come first. For the others, filter by ", command("not finished"), "."),
  ];
  const list = episodes.length ? [listing(columnsFor(data), episodes, order, (sorting) => go({ ...sorting, page: null })), pager(data)] : [nothing(data)];
  fill(byId("view"), notes, list);
  requestAnimationFrame(afterDrawing);
  afterDrawing = () => {};
}

function drawNoAnswer() {
  byId("count").textContent = "";
  fill(byId("view"));
}

const askAgain = follow("episodes", asked, drawEpisodes, { mayChange: ({ live, runs }) => live || !runs, failed: drawNoAnswer });
const showFilter = () => (byId("where").value = asked().where ?? "");

// A new page of the list is shown from its top. The focus stays on the `pressed` button, or the nearest that still works.
function go(changes, pressed) {
  keepScroll();
  history.pushState({ ticked }, "", withAsked(changes));
  rememberView();
  afterDrawing = () => {
    if (pressed) (byId(pressed)?.disabled ? document.querySelector(".pager :enabled") : byId(pressed))?.focus({ preventScroll: true });
    if (pressed) scrollTo(0, 0);
  };
  askAgain();
}

showFilter();
byId("to-pair").disabled = ticked.length < 2;
byId("to-charts").href = addressOf("/", { runs: asked().runs });
byId("to-pair").addEventListener("click", () => location.assign(addressOf("/pair", { a: ticked[0], b: ticked[1] })));
byId("filter").addEventListener("submit", (event) => {
  event.preventDefault();
  go({ where: byId("where").value.trim(), page: null });
});
addEventListener("popstate", () => {
  showFilter();
  afterDrawing = () => restoreScroll(true);
  askAgain();
});
