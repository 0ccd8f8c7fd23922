
// Two episodes in step. Each is the one-episode page in a frame, and this page has the player.

const sideLinks = (episodes) => episodes.map((id) => el("a", { href: episodeAddress(id) }, id));

const FIRST_MOVES = {
  agent: "The agent moved first.",
  environment: "The environment moved first.",
  loop: "One run stopped or reset there, and the other went on.",
};

function runVerdict({ names, first_difference, scalar }) {
  const runs = `Runs ${names.join(" and ")}`;
  const logged = scalar && el("span", {}, "The first scalar that differs is ", command(scalar.name), `, at global step ${number(scalar.global_step)}: ${scalar.a} and ${scalar.b}.`);
  if (!first_difference) return el("p", {}, el("b", {}, `${runs} played the same episodes.`), logged);
  const { global_step, env_index, moved_first, step, episodes } = first_difference;
  const place = global_step == null ? "here" : `at global step ${number(global_step)}, in copy ${env_index}`;
  const lone = episodes.length === 1 && el("a", { href: `${episodeAddress(episodes[0])}#step=${step}` }, `Open ${episodes[0]}, which only one of them has`);
  return el("p", {}, el("b", {}, `${runs} part ${place}.`), el("span", {}, FIRST_MOVES[moved_first]), logged, lone);
}

function drawDiff({ episodes, offsets, returns, differences, settings, runs }, seek) {
  const jump = (step, words) => {
    const button = el("button", { type: "button" }, words);
    button.addEventListener("click", () => seek(step));
    return button;
  };
  const [first] = differences, fork = Math.max(...offsets);
  const fromThere = fork && returns.every((value) => value != null) && el("span", {}, `From there on, their returns are ${returns.map(signed).join(" and ")}.`);
  const verdict = fork
    ? [el("b", {}, `${episodes[offsets.indexOf(fork)]} branches off at step ${number(fork)}.`), fromThere, jump(fork, "Go there")]
    : first
      ? [el("b", {}, `They part at step ${number(first.step)}, in the ${spaced(first.channel)}.`), first.field !== first.channel && command(first.field), jump(first.step, "Go there")]
      : episodes.length > 0 && el("b", {}, "Their observations, actions, rewards and ends are the same.");
  const rows = [
    ...differences.map(({ step, channel, field, a, b }) => [[jump(step, `Step ${number(step)}`), ` ${spaced(channel)}`, field !== channel && faint(` (${field})`)], command(a), command(b)]),
    ...settings.map(([name, a, b]) => [name, command(a), command(b)]),
  ];
  const title = (differences.length ? `First differences in ${counted(differences.length, "channel")}, and ` : "") + counted(settings.length, "differing setting");
  const details = rows.length > 0 && el("details", episodes.length ? {} : { open: "" }, el("summary", {}, title), table(["", ...(episodes.length ? sideLinks(episodes) : runs.names)], rows));
  fill(byId("diff"), runs && runVerdict(runs), el("p", {}, verdict), details);
}

// Scrolls the two frames together, so that both show the same panels.
function scrollTogether(windows) {
  let leader;
  for (const inner of windows) {
    for (const type of ["wheel", "touchstart", "pointerdown", "keydown"]) inner.addEventListener(type, () => (leader = inner), { passive: true });
    inner.addEventListener("scroll", () => leader === inner && windows.forEach((other) => other !== inner && other.scrollTo(0, inner.scrollY)));
  }
}

// Gives both headers the height of the taller, so that the pictures stand level.
function levelHeaders(windows) {
  const headers = windows.map((inner) => inner.document.querySelector("header"));
  const level = () => {
    const height = Math.max(...headers.map((header) => header.firstElementChild.offsetHeight));
    for (const header of headers) header.style.minHeight = `${height}px`;
  };
  level();
  for (const inner of windows) inner.addEventListener("resize", level);
}

// `gaps` are the shares of the pair's steps that come before and after this episode's, which its timeline leaves empty.
async function openSide(id, side, gaps, seek) {
  const frame = el("iframe", { src: episodeAddress(id), title: `Episode ${id}`, "data-side": side });
  await new Promise((loaded) => byId("sides").appendChild(frame).addEventListener("load", loaded));
  const { contentWindow: inner, contentDocument: page } = frame;
  if (!inner.openEpisode) throw new Refusal(page.getElementById("refusal")?.textContent ?? `Episode ${id} did not load. Reload the page.`);
  inner.addEventListener("keydown", onKey);
  for (const [name, share] of Object.entries(gaps)) page.body.style.setProperty(`--${name}`, share);
  return inner.openEpisode(seek);
}

// The steps are counted as in the episode that began first. A branch's own are fewer by its offset.
async function openPair(diff, seek) {
  const { episodes, offsets, lengths, differences } = diff;
  const ends = lengths.map((length, index) => length + offsets[index]), whole = Math.max(...ends, 1);
  const gapsOf = (index) => (offsets.some(Boolean) ? { before: offsets[index] / whole, after: 1 - ends[index] / whole } : {});
  byId("transport").hidden = false;
  const sides = await Promise.all(episodes.map((id, index) => openSide(id, "ab"[index], gapsOf(index), (step) => seek(step + offsets[index]))));
  const inSome = (question) => (step) => sides.map((side, index) => side[question](step - offsets[index])).find(Boolean);
  const [isEvent, fork] = [inSome("isEvent"), Math.max(...offsets)];
  const windows = [...document.querySelectorAll("iframe")].map((frame) => frame.contentWindow);
  scrollTogether(windows);
  levelHeaders(windows);
  return {
    first: 0,
    last: Math.max(...sides.map((side, index) => side.last + offsets[index])),
    opening: fork || (differences[0]?.step ?? 0),
    hasBoxes: sides.some((side) => side.hasBoxes),
    showBoxes: (shown) => sides.forEach((side) => side.showBoxes(shown)),
    showExact: (exact) => sides.forEach((side) => side.showExact(exact)),
    secondsAt: (step) => inSome("secondsAt")(step) ?? 0,
    isEvent: (step) => isEvent(step) || (fork > 0 && step === fork) || differences.some((difference) => difference.step === step),
    isRoot: inSome("isRoot"),
    async load(step, pictures) {
      const draws = await Promise.all(sides.map((side, index) => side.load(Math.max(step - offsets[index], 0), pictures)));
      return () => draws.forEach((draw) => draw());
    },
  };
}

async function showPair() {
  const { a = "", b = "" } = asked(), form = byId("choose");
  [form.elements.a.value, form.elements.b.value] = [a, b];
  const diff = a && b && (await fetchData("diff", { a, b }).catch(showFailure));
  if (diff) {
    drawDiff(diff, seek);
    if (diff.episodes.length) await startPlayer((seek) => openPair(diff, seek));
  } else {
    fill(byId("diff"));
    form.hidden = false;
    form.elements[a ? "b" : "a"].focus();
  }
}

showPair();
