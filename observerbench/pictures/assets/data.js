// The episode, unpacked from blocks as it is needed. frame_blocks.py has the pictures' format.
// The blocks come from `source`, which a saved page and a served one each define.

const about = JSON.parse(byId("about").textContent);
const BLOCKS_KEPT = 16;

const inflate = (base64) => new Response(new Response(bytesOf(base64)).body.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();

// Wraps `load`, so that its last few results are kept.
function remembering(load) {
  const recent = new Map();
  return (key) => {
    const found = recent.get(key) ?? load(key);
    recent.delete(key);
    recent.set(key, found);
    found.catch(() => recent.delete(key));
    if (recent.size > BLOCKS_KEPT) recent.delete(recent.keys().next().value);
    return found;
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

// Gives each step's mark, and that of the end, the score from before it.
function tally(marks) {
  let score = 0, scored = 0, lost = 0, lives = 0;
  // Where most steps pay, as in many control tasks, a reward is no event.
  const rewardsAreNews = about.atari || marks.filter((mark) => mark.reward).length * 2 < marks.length;
  for (const mark of marks) {
    const reward = Number(mark.reward ?? 0);
    Object.assign(mark, { score, scored, lost, lives });
    mark.isEvent = Boolean(mark.events || (reward && rewardsAreNews) || !Number.isFinite(reward));
    score += reward;
    for (const event of mark.events ?? []) {
      scored += event === "point_scored";
      lost += event === "point_lost";
      lives += event === "life_lost";
    }
  }
  return marks;
}

// Returns the earliest step that is known to differ: by the last logged verification, or as the page was made.
function divergedAt() {
  const logged = about.verification?.outcome === "diverged" ? about.verification.step : null;
  const steps = [logged, about.pictures.diverged_at].filter((step) => step != null);
  return steps.length ? Math.min(...steps, about.steps) : null;
}
