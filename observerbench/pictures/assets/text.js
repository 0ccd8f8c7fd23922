// Elements and words. Whatever comes from a recording goes in as a text node, never as markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

function bytesOf(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  return bytes;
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
const far = new Intl.NumberFormat("en", { notation: "scientific", maximumSignificantDigits: 3 });

let isExact = false; // whether the user has asked for every digit

// What JSON cannot hold as a number, such as NaN, comes as text.
function number(given) {
  if (given == null) return "–";
  if (isExact && !Number.isInteger(given)) return `${given}`.replace(/^-/, "−");
  const value = Number(given) + 0, size = Math.abs(value);
  const format = size && (size < 1e-4 || size >= 1e15) ? far : size < 1 ? small : whole;
  return format.format(value).replaceAll("-", "−").replace("E", "e");
}

// Formats numbers that are set against each other, such as Q-values, with as many digits as show which is the greatest.
function rivalNumbers(values) {
  const [greatest, next] = [...new Set(values.filter(isKnown).map(Number))].sort((a, b) => b - a);
  let digits = 3;
  while (digits < 17 && greatest?.toPrecision(digits) === next?.toPrecision(digits) && next != null) digits++;
  const longer = new Intl.NumberFormat("en", { maximumSignificantDigits: digits });
  const isHidden = next != null && number(greatest) === number(next);
  const words = (value) => (isHidden && isKnown(value) ? longer.format(value).replace("-", "−") : number(value));
  return values.map((value) => (next != null && value === greatest ? el("b", { class: "greatest", title: "The greatest" }, words(value)) : words(value)));
}

const isKnown = (value) => value != null && Number.isFinite(Number(value));
const labelChip = ([name, value]) => el("span", { class: "chip" }, el("small", {}, name), " ", value);

const signed = (value) => (value > 0 ? "+" : "") + number(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const spaced = (name) => name.replaceAll("_", " ");
const utcTime = (iso) => `${iso.slice(0, 10)} ${iso.slice(11, 19)} UTC`;
const tone = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "faint");

const UNTIL_VERIFIED = "known after the first verification";

// Returns the tone and the words for an episode's standing check.
function verdictOf({ verification, steps, branches }) {
  if (!verification) return ["faint", "Not verified yet"];
  if (verification.outcome === "cannot_verify") return ["warn", "Could not be verified"];
  if (verification.outcome !== "match") return ["bad", verification.outcome === "damaged" ? "Damaged" : "Diverged"];
  if (verification.steps_checked < steps) return ["warn", `${number(verification.steps_checked)} of ${counted(steps, "step")} verified`];
  if (branches > (verification.branches_checked ?? 0)) return ["warn", "Steps verified, but not all branches"];
  return ["good", "✓ Verified by replay"];
}

// A failure that was foreseen, whose message says what to do.
class Refusal extends Error {
  name = "Refusal";
}

function showFailure(error) {
  const foreseen = error.name === "Refusal";
  byId("failure").textContent = foreseen ? error.message : `The page failed: ${error}`;
  byId("failure").hidden = false;
  if (!foreseen) console.error(error);
}
