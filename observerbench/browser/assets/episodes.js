
// A page of episodes. The server filters and sorts them.

let ticked = [];

function tick(id, on) {
  const others = ticked.filter((other) => other !== id);
  ticked = (on ? [...others, id] : others).slice(-2);
  for (const box of document.querySelectorAll(".tick input")) box.checked = ticked.some((one) => box.id === `tick-${one}`);
  byId("to-pair").disabled = ticked.length < 2;
}

function columnsFor({ episodes, run }) {
  const amount = (name, key, shown = number) => ({ name, key, kind: "number", cell: (row) => shown(row[key]) });
  const some = (column) => episodes.some((row) => row[column.key] != null) && column;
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
    !run && { name: "game", cell: (row) => row.game },
    !run && { name: "policy", cell: (row) => row.policy },
    { name: "end", key: "end_reason", cell: (row) => (row.end_reason ? spaced(row.end_reason) : statusOf("running")) },
    { name: "verification", cell: (row) => verdict(verdictOf(row)) },
    { name: "labels", kind: "labels", cell: (row) => chipsOf(row.labels) },
  ].filter(Boolean);
}

function pager({ total, per_page }) {
  const page = Number(asked().page ?? 1), pages = Math.ceil(total / per_page);
  const button = (id, words, to) => {
    const found = Object.assign(el("button", { type: "button", id, "aria-label": `${id} page` }, words), { disabled: to < 1 || to > pages || to === page });
    found.addEventListener("click", () => go({ page: to }));
    return found;
  };
  const place = faint(`Page ${number(page)} of ${number(pages)}`);
  return pages > 1 && el("p", { class: "pager" }, button("first", "«", 1), button("previous", "‹ Back", page - 1), place, button("next", "Next ›", page + 1), button("last", "»", pages));
}

function aboutRun({ run_id, policy, status, started_at, config, labels }, game) {
  const open = byId("run").querySelector("details")?.open;
  const parts = [el("b", {}, "Run ", command(run_id)), el("span", {}, game && `${game} played by `, policy), statusOf(status), faint(`started ${moment(started_at)}`), chipsOf(JSON.parse(labels))];
  return [el("p", {}, parts), config !== "{}" && el("details", open ? { open } : {}, el("summary", {}, "Config"), el("pre", {}, config))];
}

function nothing(run) {
  if (Number(asked().page) > 1) return state("There is no such page", el("a", { href: withAsked({ page: null }) }, "Go to the first"));
  if (asked().where) return state("No episode passes this filter", "It is SQL on the view episodes, as for ", command("--where"), ". For its columns: ", command("obench sql"));
  if (run && run.status !== "running") {
    return state("This run recorded no episodes", "An offline score or an observer’s own task has metrics in their place: ", onStore(`obench compare ${run.run_id}`));
  }
  return state("No episodes yet", "They appear here as they are recorded, by ", command("obench record"), " or ", command("start_run"), ".");
}

function drawEpisodes(data) {
  const { episodes, total, runs, run, faults } = data;
  byId("count").textContent = `${number(total)} ${asked().where ? "found, searching" : "in"} ${counted(runs, "run")}`;
  drawFaults(faults);
  fill(byId("run"), run && aboutRun(run, episodes[0]?.game));
  const order = { sort: "episode_id", ...asked() };
  fill(byId("view"), episodes.length ? [listing(columnsFor(data), episodes, order, (sorting) => go({ ...sorting, page: null })), pager(data)] : nothing(run));
}

const askAgain = follow("episodes", asked, drawEpisodes, ({ live, runs }) => live || !runs);
const showFilter = () => (byId("where").value = asked().where ?? "");

function go(changes) {
  history.pushState(null, "", withAsked(changes));
  askAgain();
}

showFilter();
byId("to-curves").href = addressOf("/curves", { runs: asked().runs });
byId("to-pair").addEventListener("click", () => location.assign(addressOf("/pair", { a: ticked[0], b: ticked[1] })));
byId("filter").addEventListener("submit", (event) => {
  event.preventDefault();
  go({ where: byId("where").value.trim(), page: null });
});
addEventListener("popstate", () => {
  showFilter();
  askAgain();
});
