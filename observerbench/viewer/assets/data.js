// The episode, unpacked from the page's blocks as it is needed. page.py writes them, and frame_blocks.py has the pictures' format.

const about = JSON.parse(byId("about").textContent);
const isAtari = about.first_ram != null;
const BLOCKS_KEPT = 6;

const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const parseJson = (buffer) => JSON.parse(new TextDecoder().decode(buffer));

function inflate(element) {
  const packed = new Response(bytesOf(element.textContent)).body;
  return new Response(packed.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

// A function from a step to its item, or to null if no block of this kind has one.
function reader(kind, unpack) {
  const blocks = [...document.querySelectorAll(`script.${kind}`)].map((element) => {
    return { element, first: Number(element.dataset.first), count: Number(element.dataset.count) };
  });
  const recent = new Map();
  return async (step) => {
    const block = blocks.find(({ first, count }) => first <= step && step < first + count);
    if (!block) return null;
    const unpacked = recent.get(block) ?? inflate(block.element).then((buffer) => unpack(buffer, block.count));
    recent.delete(block);
    recent.set(block, unpacked);
    if (recent.size > BLOCKS_KEPT) recent.delete(recent.keys().next().value);
    return (await unpacked).at(step - block.first);
  };
}

function unpackFrames(buffer, count) {
  const [height, width, colours] = new Uint32Array(buffer, 0, 3);
  const palette = new Uint32Array(buffer, 12, colours);
  const codes = new Uint32Array(buffer, 12 + 4 * colours, count * height);
  const lines = new Uint8Array(buffer, codes.byteOffset + codes.byteLength);
  const colourAt = colours
    ? (place) => palette[lines[place]]
    : (place) => lines[3 * place] | (lines[3 * place + 1] << 8) | (lines[3 * place + 2] << 16);
  let fresh = 0;
  const numbers = codes.map((code) => (code ? code - 1 : fresh++));
  return {
    at(index) {
      const image = new ImageData(width, height);
      const pixels = new Uint32Array(image.data.buffer);
      for (let y = 0; y < height; y++) {
        const start = numbers[index * height + y] * width;
        for (let x = 0; x < width; x++) pixels[y * width + x] = colourAt(start + x) | 0xff000000;
      }
      return image;
    },
  };
}

const pictureAt = reader("frames", unpackFrames);
const rowAt = reader("rows", parseJson);

// One for each step and one for the end, each with the score from before it.
async function readMarks() {
  const blocks = await Promise.all([...document.querySelectorAll("script.marks")].map(inflate));
  const marks = blocks.flatMap(parseJson);
  let score = 0, scored = 0, lost = 0;
  // Where most steps pay, as in many control tasks, a reward is no event.
  const rewardsAreNews = isAtari || marks.filter((mark) => mark.reward).length * 2 <= marks.length;
  for (const mark of marks) {
    Object.assign(mark, { score, scored, lost });
    mark.isEvent = Boolean(mark.events || (mark.reward && rewardsAreNews));
    score += mark.reward ?? 0;
    for (const event of mark.events ?? []) {
      scored += event === "point_scored";
      lost += event === "point_lost";
    }
  }
  return marks;
}

// The earliest step that is known to differ: by the last logged verification, or as the page was made.
function divergedAt() {
  const logged = about.verification?.outcome === "diverged" ? about.verification.step : null;
  const steps = [logged, about.pictures.diverged_at].filter((step) => step != null);
  return steps.length ? Math.min(...steps, about.steps) : null;
}
