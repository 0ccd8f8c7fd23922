
// The source of a served episode: blocks of steps, fetched as they are needed.

const ROWS_AT_ONCE = 128;
const PICTURES_AT_ONCE = { replayed: 32, stored: 16, rendered: 8 }[about.pictures.source];
const SETTLED_MS = 150;
const episode = { episode: about.episode_id, last: about.last };
const side = frameElement?.dataset.side;

// Returns a function from a step to its item. It fetches ahead in the direction that the steps are going.
function reader(size, load) {
  const block = remembering((first) => load({ ...episode, first, count: size }));
  const fetchSoon = (first) => first >= 0 && first <= about.last && block(first).catch(() => {});
  let before = Infinity;
  return async (step) => {
    const first = step - (step % size), moved = step - before;
    before = step;
    const items = await block(first);
    if (moved > 0 && moved <= size) fetchSoon(first + size);
    if (moved < 0 && moved >= -size) [1, 2].forEach((back) => fetchSoon(first - back * size));
    // After a jump the next move may well be back, which takes a new replay.
    if (Math.abs(moved) > size) setTimeout(() => before === step && fetchSoon(first - size), SETTLED_MS);
    return items(step - first);
  };
}

// Returns a reader of pictures. `noted` is given the fault at which they stop.
function pictureReader(kind, noted) {
  return reader(PICTURES_AT_ONCE, async (steps) => {
    const { blocks, ...fault } = await fetchData(`pictures/${side ?? "a"}`, { ...steps, kind });
    const unpacked = await Promise.all(blocks.map(async ({ data, count }) => unpackFrames(await inflate(data), count)));
    const pictures = blocks.flatMap(({ count }, place) => Array.from({ length: count }, (_, index) => () => unpacked[place].at(index)));
    Object.assign(noted, fault);
    return (index) => pictures[index]?.() ?? null;
  });
}

const source = {
  screen: pictureReader("screen", about.pictures),
  agent: pictureReader("agent", (about.agent = {})),
  row: reader(ROWS_AT_ONCE, async (steps) => {
    const rows = await fetchData("rows", steps);
    return (index) => rows[index];
  }),
  timeline: () => fetchData("timeline", episode),
};

function drawNeighbours() {
  const link = (href, words) => el("a", { href }, words);
  const [earlier, later] = about.neighbours, runs = about.run_id;
  const links = [link(addressOf("/episodes", { runs }), `Run ${about.run_name ?? runs}`), link(addressOf("/", { runs }), "Its charts")];
  const parent = about.parent_episode_id && link(addressOf("/pair", { a: about.parent_episode_id, b: about.episode_id }), "Beside its parent");
  fill(byId("around"), links, parent, earlier && link(episodeAddress(earlier), "‹ Earlier"), later && link(episodeAddress(later), "Later ›"));
  const { a, b } = document.querySelector("#neighbours form").elements;
  const watched = JSON.parse(sessionStorage.watched ?? "[]").find((id) => id !== about.episode_id);
  [a.value, b.value] = [about.episode_id, watched ?? ""];
  sessionStorage.watched = JSON.stringify([about.episode_id, watched].filter(Boolean));
}

// Lists the episodes that were played on from a step of this one.
async function drawBranches() {
  const { branches, waiting } = await fetchData("branches", { episode: about.episode_id });
  const line = ({ episode_id, run_id, policy, steps, total_reward }) => {
    const brief = `${run_id.slice(0, 4)}-${Number(episode_id.slice(run_id.length + 1))}`;
    const beside = el("a", { href: addressOf("/pair", { a: about.episode_id, b: episode_id }) }, "Side by side");
    return [policy, el("a", { href: episodeAddress(episode_id), title: episode_id }, brief), number(steps), signed(total_reward), beside];
  };
  if (branches.length) {
    const marks = tally((await source.timeline()).marks);
    const roots = grouped(branches, (branch) => branch.step).flatMap(([step, some]) => {
      const from = el("button", { type: "button", title: "Go to this step" }, number(step));
      from.addEventListener("click", () => seek(step));
      const own = about.total_reward != null && marks[step] && ` this episode got ${signed(about.total_reward - marks[step].score)}`;
      return [el("p", {}, "From step ", from, own), table(["policy", "run-sample", "steps", "return", ""], some.map(line))];
    });
    fill(byId("children"), heading("Branches", `${number(branches.length)} in all, with returns from their roots`), el("div", { class: "roots" }, roots));
  }
  if (waiting) await drawBranches();
}

if (side) {
  document.body.classList.add("framed");
  window.openEpisode = openEpisode;
} else {
  drawNeighbours();
  source.screen(Math.min(linkedStep() ?? 0, about.last)).catch(() => {}); // while the timeline is read
  startPlayer(openEpisode).then(drawBranches).catch(showFailure);
}
