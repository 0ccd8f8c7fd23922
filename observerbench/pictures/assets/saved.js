// The source of a saved page: the blocks that page.py wrote into it.

const blocksOf = (kind) => [...document.querySelectorAll(`script[data-kind=${kind}]`)];
const contentOf = (block) => inflate(block.textContent);
const parseJson = (buffer) => JSON.parse(new TextDecoder().decode(buffer));

// Returns a function from a step to its item, or to null if no block of this kind has one.
function reader(kind, unpack) {
  const blocks = blocksOf(kind);
  const unpacked = remembering(async (block) => unpack(await contentOf(block), Number(block.dataset.count)));
  return async (step) => {
    const block = blocks.find(({ dataset }) => dataset.first <= step && step - dataset.first < dataset.count);
    return block ? (await unpacked(block)).at(step - block.dataset.first) : null;
  };
}

const source = {
  screen: reader("screen", unpackFrames),
  agent: reader("agent", unpackFrames),
  row: reader("rows", parseJson),
  async timeline() {
    const [plots, ...marks] = await Promise.all([...blocksOf("series"), ...blocksOf("marks")].map(contentOf));
    return { ...parseJson(plots), marks: marks.flatMap(parseJson) };
  },
};

startPlayer(openEpisode);
