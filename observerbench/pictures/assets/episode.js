// One episode, as something for the player to move through.

async function openEpisode(seek) {
  let knownFault = about.pictures.fault, hasReplayed = false;
  drawAbout(seek);
  drawBadge(hasReplayed);
  setUpScreen();
  const { marks, ...plots } = await source.timeline();
  const moveCursor = setUpTimeline(tally(marks), plots, seek);

  // Resolves to the function that draws the step. Without `pictures` it does not wait for a slow replay.
  async function load(wanted, pictures) {
    const step = Math.min(wanted, about.last);
    const [row, earlier, picture, agentPicture] = await Promise.all([
      source.row(step),
      step ? source.row(step - 1) : null,
      pictures && source.screen(step),
      pictures && about.agent_pictures && source.agent(step),
    ]);
    return () => {
      if (knownFault !== (knownFault = about.pictures.fault)) drawAbout(seek);
      drawBadge((hasReplayed ||= pictures));
      drawScreen(picture, row, !pictures);
      drawAgent(agentPicture);
      drawPanels(row, earlier);
      moveCursor(step, row);
      document.body.dataset[pictures ? "step" : "awaited"] = step;
    };
  }

  return {
    first: about.first,
    last: about.last,
    opening: about.opening_step,
    hasBoxes: about.boxes,
    showBoxes: (shown) => byId("overlay").toggleAttribute("hidden", !shown),
    showExact: (exact) => (isExact = exact),
    secondsAt: (step) => (marks[step] && step < about.last ? (marks[step].frames ?? 1) / about.fps : 0),
    isEvent: (step) => marks[step]?.isEvent || step === divergedAt(),
    isRoot: (step) => marks[step]?.root,
    load,
  };
}
