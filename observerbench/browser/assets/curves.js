
// The page of curves: its choices, a chart for each game, and what they leave out.

const LEFT_OUT = {
  open: "that did not reach an end",
  unknown: "with no such value (ALE’s vector environment gives a game’s own return once the run is verified)",
  superseded: "that a later attempt superseded",
  not_finite: "whose value is not finite",
};
let shown, shownWidth;

function account({ counts }) {
  const missing = Object.entries(LEFT_OUT).filter(([name]) => counts[name]).map(([name, words]) => `${number(counts[name])} ${words}`);
  return `From ${counted(counts.drawn ?? 0, "episode")}${counts.cut ? `, of which ${number(counts.cut)} stopped at a step limit` : ""}.` + (missing.length ? ` Left out: ${missing.join("; ")}.` : "");
}

function drawCurves() {
  const { charts, runs, keys, waiting, unreadable, y } = shown, group = asked().group ?? "run";
  shownWidth = innerWidth;
  byId("count").textContent = `of ${counted(runs, "run")}${waiting ? `, with ${number(waiting)} still to read…` : ""}`;
  const options = [...new Set([...keys, group])];
  if (`${[...byId("group").options].map(({ value }) => value)}` !== `${options}`) fill(byId("group"), options.map((key) => el("option", { value: key }, key)));
  [byId("group").value, byId("y").value] = [group, y];
  drawFaults(Object.values(unreadable));
  if (!charts.length) return fill(byId("view"), state("Nothing to draw yet", `${account(shown)} A curve appears here as episodes end.`));
  const cards = charts.map(({ game }) => el("section", { class: "card chart" }, game));
  const method = "A line is the mean of its runs’ means in each bin, and a band spans them. The dots are a bin’s lowest, median and highest episodes. ";
  const top = scrollY;
  fill(byId("view"), cards, el("p", { class: "note" }, method, account(shown)));
  const height = Math.round(Math.min(Math.max(innerHeight - 310, 300), innerWidth * 0.9, charts.length > 1 ? 380 : 560));
  charts.forEach((chart, index) => drawChart(cards[index], chart, byId("y").selectedOptions[0].text, height));
  scrollTo(0, top);
}

const askAgain = follow("curves", asked, (data) => {
  for (const { curves } of data.charts) curves.sort((a, b) => inOrder(a.name.split(" = ").at(-1), b.name.split(" = ").at(-1)));
  shown = data;
  drawCurves();
});

for (const name of ["group", "y"]) {
  byId(name).addEventListener("change", ({ target }) => {
    history.replaceState(null, "", withAsked({ [name]: target.value }));
    askAgain();
  });
}
byId("to-runs").href = addressOf("/", { runs: asked().runs });
addEventListener("resize", () => shown && innerWidth !== shownWidth && keepingFocus(drawCurves));
