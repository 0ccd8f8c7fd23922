
// A colour for each run or group. The browser remembers them, so none changes when others come, go or are hidden.

const PALETTE = ["#2f6fe4", "#f07f0e", "#14a06b", "#dc3d43", "#8e5be8", "#12b5cb", "#e65fb5", "#8c5a2b", "#a3b018", "#6b7686", "#e8c100", "#a0246e", "#8fb4ff", "#ffa38f", "#3f7d20", "#6fdcb0"];

// Beyond the palette, hues are a golden angle apart, in three shades.
function colourAt(slot) {
  const hue = ((slot * 137.508) % 360) / 30, [lightness, reach] = [[0.42, 0.3], [0.62, 0.22], [0.52, 0.4]][slot % 3];
  const channel = (shift, place = (shift + hue) % 12) => Math.round(255 * (lightness - reach * Math.max(Math.min(place - 3, 9 - place, 1), -1)));
  return PALETTE[slot] ?? `#${[0, 8, 4].map((shift) => channel(shift).toString(16).padStart(2, "0")).join("")}`;
}

// Returns each name's colour. A new name gets the first that none of `names` has.
function coloursFor(kind, names) {
  const key = `${HOME}/colours/${kind}`, kept = new Map(JSON.parse(localStorage.getItem(key) ?? "[]"));
  const slots = new Map(names.filter((name) => kept.has(name)).map((name) => [name, kept.get(name)]));
  const taken = new Set(slots.values());
  let free = 0;
  for (const name of names.filter((name) => !slots.has(name))) {
    while (taken.has(free)) free++;
    slots.set(name, free++);
  }
  // A name that is away, such as that of a run not read yet, keeps its colour until another needs it.
  const used = new Set(slots.values());
  localStorage.setItem(key, JSON.stringify([...slots, ...[...kept].filter(([name, slot]) => !slots.has(name) && !used.has(slot))]));
  return new Map([...slots].map(([name, slot]) => [name, colourAt(slot)]));
}
