
// The episodes that were being played at a chosen global step. The choice is in the address, so Back finds it again.

const NO_MOMENT = { at: null, after: null, of: null };
let momentShown, momentChart;

// `place` has the runs as `of`, and a global step as `at` or the milliseconds since they began as `after`.
function showMoment(place, chart) {
  moveCursor(null);
  momentChart = chart;
  change({ ...NO_MOMENT, ...place });
}

function playedTable(episodes) {
  const line = ({ episode_id, run_id, step, exact, steps, copy, total_reward, finished }) => {
    const link = el("a", { href: `${episodeAddress(episode_id)}#step=${step}` }, episode_id);
    return [link, nameOf(choice.byId.get(run_id)), `${copy}`, `${exact ? "" : "about "}${number(step)} of ${number(steps)}`, [number(total_reward), !finished && faint(" unfinished")]];
  };
  return table(["episode", "run", "copy", "step", "return"], episodes.map(line));
}

async function drawMoment() {
  const { at, after, of } = asked(), wanted = `${at} ${after} ${of}`;
  if (momentShown === (momentShown = wanted)) return;
  if (!of) return fill(byId("moment"));
  const { episodes, total } = await fetchData("playing", { runs: of, step: at, time: after });
  if (momentShown !== wanted) return;
  const close = el("button", { type: "button", "aria-label": "Close" }, "✕");
  close.addEventListener("click", () => change(NO_MOMENT));
  const note = total > episodes.length ? `the first ${number(episodes.length)} of ${counted(total, "episode")}` : counted(total, "episode");
  const none = faint("No episode of training had a step then. Choose a point nearby.");
  fill(byId("moment"), el("header", {}, heading(`Being played ${after ? `after ${duration(after / 1000)}` : `at global step ${number(at)}`}`, note), close), total ? playedTable(episodes) : none);
  if (!momentChart) return;
  byId("moment").focus({ preventScroll: true });
  scrollBy(0, Math.max(momentChart.getBoundingClientRect().bottom + 8 - byId("moment").getBoundingClientRect().top, 0));
}
