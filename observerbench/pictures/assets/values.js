// The step's named values: its observation's numbers, its extras, and what extractors found.

const NOT_FINITE = ["NaN", "Infinity", "-Infinity"];

function valueList(pairs) {
  const item = ([name, value]) => {
    const isText = typeof value === "string" && !NOT_FINITE.includes(value);
    return el("div", { class: isText ? "text" : "" }, el("dt", {}, name), el("dd", { title: value }, isText ? value : number(value)));
  };
  return el("dl", { class: "values" }, pairs.map(item));
}

function extrasPanel(extras) {
  const cut = ({ length, text }) => length && faint(`Cut short, of ${counted(length, text ? "character" : "number")}. The view extras has all.`);
  const long = (extra) => [el("h3", {}, extra.name), el("pre", {}, extra.text ?? extra.numbers.map(number).join("  ")), cut(extra)];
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
