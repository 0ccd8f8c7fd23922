
// The list of runs beside the charts: which are shown, and the lines that they make.

const MOST_SHOWN = 2000; // their ids must fit in an address
const LISTED_AT_FIRST = 300;
const ALL_BUT_SEED = "seeds";
const isSeed = (name) => /^(?:(?:.*[._ -])?seeds?|.*[a-z]Seed|SEED|.*_SEED)$/.test(name); // as `is_seed_key` in compare/identity.py
const listOf = (name) => asked()[name]?.split(",") ?? [];
const LISTED_IN_GROUPS = 24; // with more runs, groups are closed at first
const openGroups = new Map();
let listedAtMost = LISTED_AT_FIRST;

function groupNamer(runs, group) {
  const entry = (run, [kind, name]) => (own(run[kind], name) == null ? `no ${name}` : `${name} = ${run[kind][name]}`);
  if (group === "policy" || group === "game") return (run) => run[group];
  if (group !== ALL_BUT_SEED) return (run) => entry(run, /^([^.]*)\.?(.*)$/s.exec(group).slice(1));
  // A key that no two runs share, such as a folder for logs, is like the seed.
  const isShared = ([kind, name]) => new Set(runs.map((run) => own(run[kind], name))).size < runs.length;
  const keys = differingKeys(runs).filter((key) => key[0] === "config" && !isSeed(key[1]) && isShared(key));
  const policies = new Set(runs.map((run) => run.policy)).size;
  return (run) => [(policies > 1 || !keys.length) && run.policy, ...keys.filter(([, name]) => own(run.config, name) != null).map((key) => entry(run, key))].filter(Boolean).join(", ") || run.policy;
}

// Works out from the address which runs are `found` by the filter and `shown`, and the `lines` of all that are found.
function chooseRuns(all) {
  const { find, group: wanted = "" } = asked(), only = listOf("runs"), hidden = new Set(listOf("hide"));
  const group = /^(?:policy|game|seeds|(?:config|labels)\..+)$/s.test(wanted) ? wanted : "";
  const runs = all.toSorted((a, b) => collator.compare(a.started_at, b.started_at));
  const { found, fault } = filterRuns(runs, find), named = new Set(only);
  const isNamed = (run) => named.has(run.run_id) || named.has(run.run_name);
  const ticked = found.filter((run) => (!only.length || isNamed(run)) && !hidden.has(run.run_id));
  const groupOf = group ? groupNamer(runs, group) : (run) => run.run_id;
  const colours = coloursFor(group, [...new Set(runs.map(groupOf))]);
  const lines = [...Map.groupBy(found, groupOf)].map(([key, members]) => ({ key, name: group ? key : nameOf(members[0]), colour: colours.get(key), members }));
  const value = ({ name }) => name.split(" = ").at(-1);
  // Runs without a name come last, in the order of their starts.
  const isNameless = (line) => !group && !line.members[0].run_name;
  lines.sort((a, b) => (isNameless(a) || isNameless(b) ? isNameless(a) - isNameless(b) : inOrder(value(a), value(b)) || collator.compare(a.name, b.name)));
  const present = new Set(runs.flatMap((run) => [run.run_id, run.run_name]));
  const gone = only.filter((name) => name !== "none" && !present.has(name));
  const shown = new Set(ticked.slice(-MOST_SHOWN).map((run) => run.run_id));
  return { runs, byId: new Map(runs.map((run) => [run.run_id, run])), found, fault, group, lines, gone, shown, tooMany: ticked.length - shown.size };
}

function tickRuns(choice, runs, on) {
  const ids = runs.map((run) => run.run_id), changed = new Set(ids);
  const without = (names) => names.filter((name) => !changed.has(name));
  if (asked().runs) change({ runs: [...without([...choice.shown]), ...(on ? ids : [])].join(",") || "none", hide: null });
  else change({ hide: [...without(listOf("hide")), ...(on ? [] : ids)].join(",") });
}

function lineTick(choice, id, runs, name, colour) {
  const count = runs.filter((run) => choice.shown.has(run.run_id)).length;
  const label = tickBox(id, `Show ${name}`, count === runs.length, (on) => tickRuns(choice, runs, on));
  Object.assign(label.firstChild, { indeterminate: count > 0 && count < runs.length }).style.setProperty("--colour", colour);
  return label;
}

function onlyButton(id, runs, name) {
  const button = el("button", { type: "button", class: "only", id: `only-${id}`, "aria-label": `Show only ${name}` }, "only");
  button.addEventListener("click", () => change({ runs: runs.map((run) => run.run_id).join(","), hide: null }));
  return button;
}

// `differing` has the `keys` of labels and config, and the `fields`, in which the listed runs differ.
function runRow(choice, run, line, differing) {
  const { run_id, status } = run, name = nameOf(run);
  const entries = differing.keys.filter(([kind, key]) => own(run[kind], key) != null).map(([kind, key]) => `${key}=${run[kind][key]}`);
  const words = [...entries, ...differing.fields.map((field) => run[field])].join("  ");
  const title = el("a", { id: `run-${run_id}`, href: addressOf("/episodes", { runs: run_id }), title: `The episodes of ${run_id}` }, name);
  const state = status !== "finished" && statusOf(status);
  return el("div", { class: "run" }, lineTick(choice, run_id, [run], name, line.colour), el("p", {}, title, state), onlyButton(run_id, [run], name), !choice.group && el("output"), words && el("small", { title: words }, words));
}

function lineRows(choice, line, index, differing) {
  const { name, colour, members } = line, id = `group-${index}`;
  const isOpen = !choice.group || (openGroups.get(name) ?? choice.found.length <= LISTED_IN_GROUPS);
  const opener = el("button", { type: "button", class: "opener", id: `open-${id}`, "aria-expanded": isOpen }, el("b", {}, name), faint(` (${members.length})`));
  opener.addEventListener("click", () => {
    openGroups.set(name, !isOpen);
    drawWorkspace();
  });
  const head = choice.group && el("div", { class: "run group" }, lineTick(choice, id, members, name, colour), el("p", { title: name }, opener), onlyButton(id, members, name), el("output"));
  const rows = el("div", { class: "line" }, head, members.slice(0, isOpen ? listedAtMost : 0).map((run) => runRow(choice, run, line, differing)));
  rows.addEventListener("pointerenter", ({ pointerType }) => pointerType === "mouse" && highlight(line.key));
  line.output = rows.querySelector("output");
  return rows;
}

function drawGroupChoices({ runs, group }) {
  const keys = differingKeys(runs).map((key) => key.join("."));
  const options = [["", "nothing"], [ALL_BUT_SEED, "all but the seed"], ...[...new Set(["policy", "game", ...keys, group])].filter((key) => key && key !== ALL_BUT_SEED).map((key) => [key, key])];
  if (`${[...byId("group").options].map(({ value }) => value)}` !== `${options.map(([value]) => value)}`) fill(byId("group"), options.map(([value, words]) => el("option", { value }, words)));
  byId("group").value = group;
}

function drawRunList(choice, waiting) {
  const { runs, found, shown, lines, fault, gone, tooMany } = choice;
  const differing = { keys: differingKeys(found), fields: ["game", "policy"].filter((field) => found.some((run) => run[field] !== found[0][field])) };
  byId("count").textContent = `${number(shown.size)} of ${number(runs.length)} shown${waiting ? `, ${number(waiting)} still to read…` : ""}`;
  const notes = [fault, !waiting && gone.length && `No longer in the store: ${gone.join(", ")}.`, tooMany && `Only the newest ${number(MOST_SHOWN)} are drawn. Filter to see the others.`];
  byId("find-fault").textContent = notes.filter(Boolean).join(" ");
  Object.assign(byId("tick-all"), { checked: shown.size === found.length, indeterminate: shown.size > 0 && shown.size < found.length });
  drawGroupChoices(choice);
  const more = el("button", { type: "button" }, `List all ${number(found.length)}`);
  more.addEventListener("click", () => {
    listedAtMost = Infinity;
    drawRunList(choice, waiting);
  });
  const isCut = lines.length > listedAtMost || lines.some((line) => line.members.length > listedAtMost);
  const top = byId("run-list").scrollTop;
  fill(byId("run-list"), lines.slice(0, listedAtMost).map((line, index) => lineRows(choice, line, index, differing)), isCut && more);
  byId("run-list").scrollTop = top;
  const [a, b] = shown;
  Object.assign(byId("to-episodes"), { href: addressOf("/episodes", { runs: shown.size < runs.length ? [...shown].join(",") : null }), hidden: !shown.size });
  Object.assign(byId("to-diff"), { href: addressOf("/pair", { a, b }), hidden: shown.size !== 2 });
  byId("to-runs").href = addressOf("/runs", { find: asked().find });
}
