
// Two episodes in step. Each is the one-episode page in a frame, and this page has the player.

function drawDiff({ episodes, partings, settings }, seek) {
  const jump = (step, words) => {
    const button = el("button", { type: "button" }, words);
    button.addEventListener("click", () => seek(step));
    return button;
  };
  const [first] = partings;
  const verdict = first
    ? [el("b", {}, `They part at step ${number(first.step)}, in the ${spaced(first.channel)}.`), first.field !== first.channel && command(first.field), jump(first.step, "Go there")]
    : el("b", {}, "Their observations, actions, rewards and ends are the same.");
  const rows = [
    ...partings.map(({ step, channel, field, a, b }) => [[jump(step, `Step ${number(step)}`), ` ${spaced(channel)}`, field !== channel && faint(` (${field})`)], command(a), command(b)]),
    ...settings.map(([name, a, b]) => [name, command(a), command(b)]),
  ];
  const links = episodes.map((id) => el("a", { href: episodeAddress(id) }, id));
  const title = `First differences in ${counted(partings.length, "channel")}, and ${counted(settings.length, "differing setting")}`;
  fill(byId("diff"), el("p", {}, verdict), el("details", {}, el("summary", {}, title), table(["", ...links], rows)));
}

async function openSide(id, side, seek) {
  const frame = el("iframe", { src: episodeAddress(id), title: `Episode ${id}`, "data-side": side });
  await new Promise((loaded) => byId("sides").appendChild(frame).addEventListener("load", loaded));
  const { contentWindow: inner, contentDocument: page } = frame;
  if (!inner.openEpisode) throw new Refusal(page.getElementById("refusal")?.textContent ?? `Episode ${id} did not load. Reload the page.`);
  new inner.ResizeObserver(() => (frame.style.height = `${Math.ceil(page.body.offsetHeight)}px`)).observe(page.body);
  inner.addEventListener("keydown", onKey);
  return inner.openEpisode(seek);
}

async function openPair(seek) {
  const diff = await fetchData("diff", asked()).finally(() => fill(byId("diff")));
  drawDiff(diff, seek);
  const sides = await Promise.all(diff.episodes.map((id, index) => openSide(id, "ab"[index], seek)));
  byId("transport").hidden = false;
  return {
    first: 0,
    last: Math.max(...sides.map((side) => side.last)),
    opening: diff.partings[0]?.step ?? 0,
    hasBoxes: sides.some((side) => side.hasBoxes),
    showBoxes: (shown) => sides.forEach((side) => side.showBoxes(shown)),
    framesAt: (step) => sides[0].framesAt(step) ?? sides[1].framesAt(step),
    isEvent: (step) => sides.some((side) => side.isEvent(step)) || diff.partings.some((parting) => parting.step === step),
    isRoot: (step) => sides.some((side) => side.isRoot(step)),
    async load(step, pictures) {
      const draws = await Promise.all(sides.map((side) => side.load(step, pictures)));
      return () => draws.forEach((draw) => draw());
    },
  };
}

startPlayer(openPair);
