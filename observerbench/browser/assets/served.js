
// The source of a served episode: blocks of steps, fetched as they are needed.

const ROWS_AT_ONCE = 128;
const PICTURES_AT_ONCE = { replayed: 32, stored: 16, rendered: 4 }[about.pictures.source];
const episode = { episode: about.episode_id, last: about.last };
const side = frameElement?.dataset.side;

// A function from a step to its item. While steps are asked for in order, it fetches one block ahead.
function reader(size, load) {
  const block = remembering((first) => load({ ...episode, first, count: size }));
  let before = Infinity;
  return async (step) => {
    const first = step - (step % size), onward = before < step && step - before <= size;
    before = step;
    const items = await block(first);
    if (onward && step - first >= size / 2 && first + size <= about.last) block(first + size);
    return items(step - first);
  };
}

// `noted` is given the fault at which the pictures stop.
function pictureReader(kind, noted) {
  return reader(PICTURES_AT_ONCE, async (steps) => {
    const { blocks, ...fault } = await fetchData(`pictures/${side ?? "a"}`, { ...steps, kind }).catch((error) => {
      showFailure(error);
      return { blocks: [], fault: error.message };
    });
    const unpacked = await Promise.all(blocks.map(async ({ data, count }) => unpackFrames(await inflate(data), count)));
    const pictures = blocks.flatMap(({ count }, place) => Array.from({ length: count }, (_, index) => () => unpacked[place].at(index)));
    return (index) => {
      if (!pictures[index]) Object.assign(noted, fault);
      return pictures[index]?.() ?? null;
    };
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
  const links = [link(addressOf("/episodes", { runs }), `Run ${runs}`), link(addressOf("/curves", { runs }), "Its curve")];
  fill(byId("around"), links, earlier && link(episodeAddress(earlier), "‹ Earlier"), later && link(episodeAddress(later), "Later ›"));
  const { a, b } = document.querySelector("#neighbours form").elements;
  const watched = JSON.parse(sessionStorage.watched ?? "[]").find((id) => id !== about.episode_id);
  [a.value, b.value] = [about.episode_id, watched ?? ""];
  sessionStorage.watched = JSON.stringify([about.episode_id, watched].filter(Boolean));
}

if (side) {
  document.body.classList.add("framed");
  window.openEpisode = openEpisode;
} else {
  drawNeighbours();
  source.screen(Math.min(linkedStep() ?? 0, about.last)); // while the timeline is read
  startPlayer(openEpisode);
}
