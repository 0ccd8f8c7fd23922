
// The episodes that were being played at a chosen global step. The choice is in the address, so Back finds it again.

const NO_POINT = { at: null, after: null, of: null };
let listedPoint, clickedChart;

// `place` has the runs as `of`, and a global step as `at` or the milliseconds since they began as `after`.
function showBeingPlayed(place, chart) {
  moveCursor(null);
  clickedChart = chart;
  change({ ...NO_POINT, ...place });
}

function playedTable(episodes) {
  const line = ({ episode_id, run_id, step, exact, steps, copy, total_reward, finished }) => {
    const link = el("a", { href: `${episodeAddress(episode_id)}#step=${step}` }, episode_id);
    return [link, nameOf(choice.byId.get(run_id)), `${copy}`, `${exact ? "" : "about "}${number(step)} of ${number(steps)}`, [number(total_reward), !finished && faint(" unfinished")]];
  };
  return table(["episode", "run", "copy", "step", "return"], episodes.map(line));
}

async function drawBeingPlayed() {
  const { at, after, of } = asked(), wanted = `${at} ${after} ${of}`;
  if (listedPoint === (listedPoint = wanted)) return;
  if (!of) return fill(byId("being-played"));
  const { episodes, total } = await fetchData("playing", { runs: of, step: at, time: after });
  if (listedPoint !== wanted) return;
  const close = el("button", { type: "button", "aria-label": "Close" }, "✕");
  close.addEventListener("click", () => change(NO_POINT));
  const note = total > episodes.length ? `the first ${number(episodes.length)} of ${counted(total, "episode")}` : counted(total, "episode");
  const none = faint("No episode of training had a step then. Choose a point nearby.");
  fill(byId("being-played"), el("header", {}, heading(`Being played ${after ? `after ${duration(after / 1000)}` : `at global step ${number(at)}`}`, note), close), total ? playedTable(episodes) : none);
  if (!clickedChart) return;
  byId("being-played").focus({ preventScroll: true });
  scrollBy(0, Math.max(clickedChart.getBoundingClientRect().bottom + 8 - byId("being-played").getBoundingClientRect().top, 0));
}
