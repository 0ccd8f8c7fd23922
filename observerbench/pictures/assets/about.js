// The header, the provenance and the verification state.

const AGENTS_IN_SUMMARY = 4; // the timeline has every agent's score
const SOURCES = {
  replayed: "replayed, and checked against the recorded digests",
  stored: "the observations that were stored",
  rendered: "rendered by a replay that gave the recorded observations and rewards",
};

function ending() {
  if (about.end_reason == null) return "still being recorded";
  if (about.end_reason === "step_limit") return "stopped at the step limit";
  return about.finished ? about.end_reason : `unfinished (${about.status === "crashed" ? "crashed" : about.end_reason})`;
}

const verdict = () => (divergedAt() == null ? verdictOf(about) : ["bad", `Diverged at step ${number(divergedAt())}`]);

// A logged match is of the environment as it was then, so the badge is not green until today's has given a picture.
function drawBadge(hasReplayed) {
  const [kind, words] = verdict();
  [byId("badge").className, byId("badge").textContent] = kind === "good" && !hasReplayed ? ["faint", "Replaying…"] : [kind, words];
}

function drawDivergence(seek) {
  const step = divergedAt();
  if (step == null) return;
  const { outcome, step: logged, field, recorded, replayed } = about.verification ?? {};
  const [words, button] = byId("divergence").children;
  const difference =
    outcome === "diverged" && logged === step
      ? [el("code", {}, field), " was recorded as ", el("code", {}, recorded), " and replayed as ", el("code", {}, replayed), "."]
      : ["For the details: ", el("code", {}, `obench replay ${about.episode_id} --verify`)];
  fill(words, el("b", {}, "Replay differs from this recording. "), difference);
  button.textContent = `Jump to step ${number(step)}`;
  button.onclick = () => seek(step);
  button.hidden = step < about.first || step > about.last;
  byId("divergence").hidden = false;
}

function verificationFacts() {
  const { verification: last, pictures } = about;
  const shown = pictures.count === 0 ? "none" : [pictures.count && `${number(pictures.count)} of ${number(about.steps + 1)}`, SOURCES[pictures.source]].filter(Boolean).join(", ");
  return facts([
    ["last verification", last ? spaced(last.outcome) : "none is logged"],
    ["checked at", last && utcTime(last.checked_at)],
    ["steps checked", last && number(last.steps_checked)],
    ["to verify", verdict()[0] === "good" ? null : el("code", {}, `obench replay ${about.episode_id} --verify`)],
    ["channel", last?.channel],
    ["detail", last?.detail],
    ["pictures", shown],
    ["missing pictures", pictures.fault],
  ]);
}

function episodeFacts() {
  const code = (text) => text && el("code", {}, text);
  return facts([
    ["episode", code(about.episode_id)],
    ["task", about.task],
    ["run started", utcTime(about.started_at)],
    ["seed", `${about.seed ?? "none"}`],
    ["copy", about.env_index == null ? null : `${about.env_index}`],
    ["split", about.split],
    ["raw frames", about.raw_frames == null ? null : `${number(about.raw_frames)}, after ${counted(about.reset_frames, "reset frame")}`],
    ["played on from", about.parent_episode_id && [code(about.parent_episode_id), `, step ${number(about.parent_step)}`]],
    ["ROM SHA-256", code(about.rom_sha256)],
  ]);
}

const OWN_SOFTWARE = { package_version: "ObserverBench version", git_revision: "ObserverBench commit" };

function drawAbout(seek) {
  const game = about.atari ? spaced(about.game).replace(/\b[a-z]/g, (letter) => letter.toUpperCase()) : about.game;
  byId("game").textContent = game;
  byId("policy").textContent = about.policy;
  const { seed, steps, total_reward, agent_return, global_step } = about, returns = Object.entries(about.agent_returns ?? {});
  const summary = [
    frameElement && about.run_name && `run ${about.run_name}`,
    seed != null && `seed ${seed}`,
    counted(steps, "step"),
    `return ${total_reward == null ? UNTIL_VERIFIED : signed(total_reward)}${about.agent_returns ? " in all" : ""}`,
    ...(returns.length <= AGENTS_IN_SUMMARY ? returns.map(([agent, value]) => `${signed(value)} to ${agent}`) : []),
    agent_return != null && agent_return !== total_reward && `${signed(agent_return)} to the agent`,
    ending() + (global_step == null ? "" : ` at global step ${number(global_step)}`),
  ];
  fill(byId("labels"), Object.entries(about.labels).map(labelChip));
  byId("badge").onclick = (event) => {
    event.preventDefault();
    byId("provenance").scrollIntoView({ behavior: "smooth" });
  };
  fill(byId("summary"), el("code", {}, about.episode_id), summary.filter(Boolean).map((words) => el("span", {}, words)));
  drawDivergence(seek);
  const listed = (fields) => facts(fields.map(([name, value]) => [spaced(name), value]));
  const settings = Object.entries(about.settings), config = Object.entries(about.config);
  const isLong = ([, value]) => value.includes("\n");
  const folded = [...settings, ...config].filter(isLong).map(([name, value]) => el("details", {}, el("summary", {}, spaced(name)), el("pre", {}, value)));
  const groups = {
    Verification: verificationFacts(),
    Episode: episodeFacts(),
    "Settings of the run": listed(settings.filter((setting) => !isLong(setting))),
    ...(config.length && { Config: facts(config.filter((setting) => !isLong(setting))) }),
    Software: listed(Object.entries(about.software).map(([name, value]) => [OWN_SOFTWARE[name] ?? name, value])),
  };
  const columns = Object.entries(groups).map(([name, list]) => el("div", {}, el("h3", {}, name), list));
  fill(byId("provenance"), heading("Provenance"), el("div", { class: "columns" }, columns), folded);
}
