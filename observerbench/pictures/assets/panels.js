// What is known of the current step.

const EFFECTS = { up: " ↑", down: " ↓" };
const OUTCOMES = [["lost", -1], ["none", 0], ["scored", 1]]; // the order of a prediction's probabilities
const VALUES = { outcome: "expected outcome", effect: "effect against tracking", preference: "preference" };

function actionName(id) {
  const action = about.actions[id];
  return action ? action.name + (EFFECTS[action.effect] ?? "") : id === -1 ? "NOOP" : `action ${id}`;
}

const chip = (id, frames, stuck) =>
  el("span", { class: stuck ? "chip stuck" : "chip" }, actionName(id), " ", el("small", {}, `×${frames}`));

function executedChips({ executed_actions, requested_action, sticky_frames }) {
  const runs = [];
  for (const id of executed_actions) {
    if (runs.at(-1)?.id === id) runs.at(-1).frames++;
    else runs.push({ id, frames: 1 });
  }
  const chips = runs.map(({ id, frames }) => chip(id, frames, id !== requested_action));
  return el("span", { class: "chips" }, chips, sticky_frames > 0 && el("small", { class: "warn" }, `\u00a0${sticky_frames} sticky`));
}

function rewardOf({ reward, agent_reward, events, terminated, truncated }) {
  const news = [...(events ?? []), terminated && "terminated", truncated && "truncated"].filter(Boolean).map(spaced);
  const apart = agent_reward != null && agent_reward !== reward && `${signed(agent_reward)} to the agent`;
  const parts = [reward != null && signed(reward), apart, ...news];
  return el("span", { class: tone(reward ?? agent_reward) }, parts.filter(Boolean).join(" · "));
}

// The stored text is kept, since parsing it would round large integers.
const TOKENS = /"(?:[^"\\]|\\.)*"|[,:]|-?\d+\.\d+(?:e[-+]?\d+)?/g;
const spacedJson = (text, shown = (digits) => digits) =>
  text.replace(TOKENS, (token) => (token[0] === '"' ? token : token.length > 1 ? shown(token) : `${token} `));
const roundedJson = (text) => spacedJson(text, (digits) => (isExact ? digits : `${Number(Math.abs(digits) < 100 ? Number(digits).toPrecision(4) : Number(digits).toFixed(2))}`));
const actionCode = (text) => (text == null ? "too large to show" : el("code", { title: text }, roundedJson(text)));

// A turn has the action of its mover. Where all act at once, the action has each agent's under its name.
function agentsPanel({ agents: { outcomes, mover }, action_json }) {
  const actionOf = (agent) => (mover != null || action_json == null ? action_json : JSON.stringify(JSON.parse(action_json)?.[agent]));
  const line = (outcome) => [outcome.agent === mover ? el("b", {}, mover) : outcome.agent, outcome.acted ? actionCode(actionOf(outcome.agent)) : faint("–"), rewardOf(outcome)];
  return [heading("Agents", mover == null ? "all at once" : `the turn of ${mover}`), table(["agent", "action", "reward"], outcomes.map(line))];
}

function actionPanel(row) {
  if (row.step === about.steps) {
    return [heading("End", `after ${counted(about.steps, "step")}`), el("div", { class: "end" }, facts([["Reason", ending()], ["Error", about.error]]))];
  }
  const result = ["Reward", rewardOf(row)];
  if (!about.atari) {
    if (row.agents) return agentsPanel(row);
    const given = row.env_action_json != null && row.env_action_json !== row.action_json ? actionCode(row.env_action_json) : null;
    return [heading("Action"), facts([["Requested", actionCode(row.action_json)], ["The environment got", given], result])];
  }
  const requested = el("span", { class: "chips" }, chip(row.requested_action, row.hold_frames), row.by_agent === false && faint("by a wrapper"));
  return [
    heading("Action", `from raw frame ${number(row.raw_frame)}`),
    facts([["Requested", requested], ["Executed", row.executed_actions ? executedChips(row) : faint(UNTIL_VERIFIED)], result]),
  ];
}

function objectRow({ id, bbox, velocity }) {
  const name = [el("span", { class: `swatch ${id}` }), id];
  if (!bbox) return [name, faint("absent"), "", "", "", ""];
  return [name, `${bbox[0]}`, `${bbox[1]}`, `${bbox[2]}×${bbox[3]}`, ...(velocity ?? [null, null]).map(number)];
}

const hasVector = (row) => row.values?.length > 1;

function observationPanel(row, ramBefore) {
  if (row.observation) return table(["object", "x", "y", "size", "vx", "vy"], row.observation.objects.map(objectRow));
  if (row.env_values?.length && JSON.stringify(row.env_values) !== JSON.stringify(row.values)) return bothViews(row.values ?? [], row.env_values);
  if (hasVector(row)) return valueList(row.values);
  if (row.observation_json != null) return el("pre", {}, spacedJson(row.observation_json));
  if (about.agent_pictures) return faint("Frames like the one beside the screen.");
  if (ramBefore && about.settings.observation === "ram") return byteGrid(ramBefore, ramBefore);
  if (about.atari && about.settings.observation) return faint(`Made from this screen: ${about.settings.observation}.`);
  if (about.atari) return faint("The wrapped environment made it from this screen, or from RAM.");
  if (about.pictures.source === "stored") return faint("An image, which is the picture on this page.");
  return faint(row.step === about.steps && !about.finished ? "None was logged for the end." : "Too large to show.");
}

const hex = (byte) => byte.toString(16).padStart(2, "0");

function byteGrid(before, after) {
  const cells = [...after].flatMap((byte, address) => {
    const changed = byte !== before[address];
    const title = `byte ${address}: ${changed ? `${before[address]} → ` : ""}${byte}`;
    return [address % 16 === 0 && el("b", {}, `${address}`), el("span", { class: changed ? "changed" : "", title }, hex(byte))];
  });
  return el("div", { class: "bytes" }, cells);
}

function ramPanel(before, after) {
  if (!after) return [heading("RAM", "at the end"), byteGrid(before, before), el("div", { class: "changes" })];
  const changed = [...after.keys()].filter((address) => before[address] !== after[address]);
  const changes = changed.map((address) => el("span", {}, faint(`[${address}] `), `${before[address]}→${after[address]}`));
  return [
    heading("RAM", `${counted(changed.length, "byte")} changed by this step`),
    byteGrid(before, after),
    el("div", { class: "changes" }, changes),
  ];
}

function observerPanel({ observer_steps, observer_truths }) {
  const measured = observer_steps.at(-1);
  const shown = (name) => measured[`${name}_json`] ?? [measured[name]].flat().map(number).join(", ");
  const truth = number(measured.truth ?? observer_truths?.[0].truth);
  const cells = [shown("estimate"), truth, shown("target"), shown("direction"), number(measured.action)];
  return [heading("Observer"), table(["estimate", "truth", "target", "direction", "action"], [cells])];
}

function grouped(rows, key) {
  const groups = new Map();
  for (const row of rows) groups.set(key(row), [...(groups.get(key(row)) ?? []), row]);
  return [...groups];
}

const candidate = (id, row) => (id === row.requested_action ? [el("b", {}, actionName(id)), faint(" · taken")] : actionName(id));

function shares(weights) {
  const parts = OUTCOMES.map(([, value], index) => el("span", { class: tone(value), style: `flex: ${Number(weights[index])}` }));
  return el("div", { class: "shares" }, parts);
}

function branchRow(action, samples, row) {
  const counts = OUTCOMES.map(([, value]) => samples.filter(({ outcome }) => outcome === value).length);
  const known = counts[0] + counts[1] + counts[2];
  const mean = known ? (counts[2] - counts[0]) / known : null;
  const cells = [...counts, samples.length - known].map((count) => (count ? number(count) : faint("0")));
  return [candidate(action, row), shares(counts), ...cells, el("b", { class: tone(mean) }, signed(mean && Number(mean.toFixed(2))))];
}

function branchPanel(row) {
  const tables = grouped(row.branches, (branch) => branch.horizon).flatMap(([horizon, branches]) => {
    const rows = grouped(branches, (branch) => branch.action).map(([action, samples]) => branchRow(action, samples, row));
    const names = ["action", "", ...OUTCOMES.map(([name]) => name), "censored", "mean"];
    return [el("h3", {}, `The first point within ${counted(horizon, "raw frame")}`), table(names, rows)];
  });
  return [heading("Branch outcomes", "from this step"), ...tables];
}

function predictionPanel(row) {
  const source = ({ predictor, model }) => (model ? `${predictor} (${model})` : predictor);
  const tables = grouped(row.predictions, (found) => `${source(found)}: ${VALUES[found.kind] ?? "value"}`);
  const line = ({ action, probabilities, kind }, value) => {
    const bar = row.observation && kind === "outcome" && probabilities?.length === OUTCOMES.length && shares(probabilities);
    return [candidate(action, row), bar, probabilities?.map(number).join(" · "), value];
  };
  const drawn = tables.flatMap(([name, found]) => {
    const names = ["action", "", found.some((one) => one.probabilities) ? "probabilities" : "", "value"];
    const values = rivalNumbers(found.map((one) => one.value));
    return [el("h3", {}, name), table(names, found.map((one, index) => line(one, values[index])))];
  });
  return [heading("Predictions"), ...drawn];
}

// `earlier` is the row of the step before, whose RAM this step began with.
function drawPanels(row, earlier) {
  const before = about.first_ram && bytesOf(earlier?.ram ?? about.first_ram);
  const info = row.info_json && row.info_json !== "{}" && [heading("Info", "after acting"), el("pre", { title: row.info_json }, roundedJson(row.info_json))];
  const whole = row.observation ? compactJson(row.observation) : hasVector(row) && row.observation_json && spacedJson(row.observation_json);
  fill(byId("action"), actionPanel(row));
  fill(byId("seen"), observationPanel(row, before));
  fill(byId("found"), foundTables(row.boxes ?? []));
  byId("whole").hidden = !whole;
  byId("whole").lastChild.textContent = whole || "";
  fill(byId("extras"), row.extras && extrasPanel(row.extras));
  fill(byId("ram"), before && ramPanel(before, row.ram && bytesOf(row.ram)));
  fill(byId("info"), info || null);
  fill(byId("observer"), row.observer_steps && observerPanel(row));
  fill(byId("branches"), row.branches && branchPanel(row));
  fill(byId("predictions"), row.predictions && predictionPanel(row));
}

// Formats JSON with indents, and with each list of numbers on one line.
const compactJson = (value) =>
  JSON.stringify(value, null, 2).replace(/\[\n[-\d.,\se]+\]/g, (list) => JSON.stringify(JSON.parse(list)).replaceAll(",", ", "));
