// The step's named values: its observation's numbers, its extras, and what extractors found.

const NOT_FINITE = ["NaN", "Infinity", "-Infinity"];

const isText = (value) => typeof value === "string" && !NOT_FINITE.includes(value);

function valueList(pairs) {
  const item = ([name, value]) => el("div", { class: isText(value) ? "text" : "" }, el("dt", {}, name), el("dd", { title: value }, isText(value) ? value : number(value)));
  return el("dl", { class: "values" }, pairs.map(item));
}

// Shows the agent's numbers beside the environment's own: row by row if they have the same names, and otherwise in two lists.
function bothViews(seen, own) {
  if (`${seen.map(([name]) => name)}` !== `${own.map(([name]) => name)}`) return [el("h3", {}, "The agent’s"), valueList(seen), el("h3", {}, "The environment’s"), valueList(own)];
  const shown = (value) => (isText(value) ? value : number(value));
  return table(["", "agent", "environment"], seen.map(([name, value], index) => [faint(name), shown(value), shown(own[index][1])]));
}

function extrasPanel(extras) {
  const cut = ({ length, text }) => length && faint(`Cut short, of ${counted(length, text ? "character" : "number")}. The view extras has all.`);
  const long = (extra) => [el("h3", {}, extra.name), el("pre", {}, extra.text ?? rivalNumbers(extra.numbers).flatMap((shown) => [shown, "  "])), cut(extra)];
  const single = extras.filter((extra) => "number" in extra).map(({ name, number }) => [name, number]);
  return [heading("Extras", "logged for this step"), valueList(single), ...extras.filter((extra) => !("number" in extra)).flatMap(long)];
}

function foundTables(boxes) {
  const line = ({ object, bbox: [x, y, width, height] }) => {
    return [[el("span", { class: "swatch", style: colourOf(object) }), object], `${x}`, `${y}`, `${width}×${height}`];
  };
  return grouped(boxes, (box) => box.extractor).flatMap(([name, found]) => {
    return [el("h3", {}, `Found by ${name}`), table(["object", "x", "y", "size"], found.map(line))];
  });
}
