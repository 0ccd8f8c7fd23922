// Elements and words. Whatever comes from a recording goes in as a text node, never as markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("overlay").namespaceURI, tag), attributes, children);

function fill(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

const heading = (title, note) => el("h2", {}, title, " ", el("small", {}, note));
const faint = (...children) => el("span", { class: "faint" }, ...children);

function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null);
  return el("dl", { class: "facts" }, known.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

function table(names, rows) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("div", { class: "scrolls" }, el("table", {}, line("th", names), rows.map((row) => line("td", row))));
}

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const small = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

function number(value) {
  if (value == null) return "–";
  return (Math.abs(value) < 1 ? small : whole).format(value || 0).replace("-", "−");
}

const signed = (value) => (value > 0 ? "+" : "") + number(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const spaced = (name) => name.replaceAll("_", " ");
const moment = (iso) => `${iso.slice(0, 10)} ${iso.slice(11, 19)} UTC`;
const tone = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "faint");
