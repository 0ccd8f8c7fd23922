// The header, the provenance and the verification state.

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

function verdict() {
  const { verification, steps } = about;
  if (divergedAt() != null) return ["bad", `Diverged at step ${number(divergedAt())}`];
  if (!verification) return ["faint", "Not verified yet"];
  if (verification.outcome === "cannot_verify") return ["warn", "Could not be verified"];
  if (verification.outcome !== "match") return ["bad", verification.outcome === "damaged" ? "Damaged" : "Diverged"];
  if (verification.steps_checked < steps) return ["warn", `${number(verification.steps_checked)} of ${counted(steps, "step")} verified`];
  return ["good", "✓ Verified by replay"];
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
  button.addEventListener("click", () => seek(step));
  byId("divergence").hidden = false;
}

function verificationFacts() {
  const { verification: last, pictures } = about;
  const shown = pictures.count ? `${number(pictures.count)} of ${number(about.steps + 1)}, ${SOURCES[pictures.source]}` : "none";
  return facts([
    ["last verification", last ? spaced(last.outcome) : "none is logged"],
    ["checked at", last && moment(last.checked_at)],
    ["steps checked", last && number(last.steps_checked)],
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
    ["run started", moment(about.started_at)],
    ["seed", about.seed ?? "none"],
    ["split", about.split],
    ["raw frames", about.raw_frames == null ? null : `${number(about.raw_frames)}, after ${counted(about.reset_frames, "reset frame")}`],
    ["snapshot of", about.parent_episode_id && [code(about.parent_episode_id), `, step ${number(about.parent_step)}`]],
    ["ROM SHA-256", code(about.rom_sha256)],
  ]);
}

function drawAbout(seek) {
  const game = isAtari ? spaced(about.game).replace(/\b[a-z]/g, (letter) => letter.toUpperCase()) : about.game;
  byId("game").textContent = game;
  byId("policy").textContent = about.policy;
  const summary = [about.seed != null && `seed ${about.seed}`, counted(about.steps, "step"), `return ${signed(about.total_reward)}`, ending()];
  fill(byId("summary"), el("code", {}, about.episode_id), summary.filter(Boolean).map((words) => el("span", {}, words)));
  [byId("badge").className, byId("badge").textContent] = verdict();
  drawDivergence(seek);
  const listed = (fields) => facts(fields.map(([name, value]) => [spaced(name), value]));
  const settings = Object.entries(about.settings);
  const isLong = ([, value]) => value.includes("\n");
  const folded = settings.filter(isLong).map(([name, value]) => el("details", {}, el("summary", {}, spaced(name)), el("pre", {}, value)));
  const groups = {
    Verification: verificationFacts(),
    Episode: episodeFacts(),
    "Settings of the run": listed(settings.filter((setting) => !isLong(setting))),
    Software: listed(Object.entries(about.software)),
  };
  const columns = Object.entries(groups).map(([name, list]) => el("div", {}, el("h3", {}, name), list));
  fill(byId("provenance"), heading("Provenance"), el("div", { class: "columns" }, columns), folded);
}
