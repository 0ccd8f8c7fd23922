
// The filter of runs: comparisons such as lr>0.001 or note = too high, and words that may be part of anything.

const TOKEN = /"[^"]*"|'[^']*'|!=|<=|>=|==|[=<>]|(?:[^\s=<>!]|!(?!=))+/g;
const ORDERS = { "<": (order) => order < 0, "<=": (order) => order <= 0, ">": (order) => order > 0, ">=": (order) => order >= 0 };
const isOperator = (token) => /^(?:[!<>=]?=|[<>])$/.test(token ?? "");
const unquoted = (token) => token.replace(/^(["'])(.*)\1$/, "$2");
const asNumber = (text) => (text.trim() === "" ? NaN : Number(text.replaceAll("_", "")));
const isEqual = (a, b) => a === b || asNumber(a) === asNumber(b);
const own = (values, name) => (Object.hasOwn(values, name) ? values[name] : null);
const nameOf = (run) => run.run_name ?? run.run_id;

// Returns a run's facts as pairs of lower-case text. A label or a config entry is there under its full name.
function factsOf({ run_id, run_name, status, game, policy, episodes, steps, recent, labels, config }) {
  const fields = Object.entries({ run: run_id, name: run_name, status, game, policy, episodes, steps, return: recent });
  const notes = Object.entries({ labels, config }).flatMap(([kind, values]) => Object.entries(values).map(([name, value]) => [`${kind}.${name}`, value]));
  return [...fields, ...notes].filter(([, value]) => value != null).map(([name, value]) => [name.toLowerCase(), `${value}`.toLowerCase()]);
}

// Returns the full names that a short one means. The end of a nested key will do, if nothing has just that name.
function keysMeant(name, keys) {
  const exact = [name, `labels.${name}`, `config.${name}`].filter((key) => keys.has(key));
  return exact.length ? exact : [...keys].filter((key) => key.endsWith(`.${name}`));
}

function comparison(keys, operator, value) {
  const compare = (found) => {
    if (!ORDERS[operator]) return isEqual(found, value);
    return ORDERS[operator](Number.isNaN(asNumber(value)) ? collator.compare(found, value) : asNumber(found) - asNumber(value));
  };
  const holds = (facts) => facts.some(([key, found]) => keys.includes(key) && compare(found));
  return operator === "!=" ? (facts) => !holds(facts) : holds;
}

// Returns the runs that pass, and what is wrong with the filter, if anything is.
function filterRuns(runs, text = "") {
  const tokens = text.toLowerCase().match(TOKEN) ?? [], tests = [];
  if (!tokens.length) return { found: runs, fault: "" };
  const facts = runs.map(factsOf), known = new Set(facts.flatMap((pairs) => pairs.map(([key]) => key)));
  let fault = "";
  while (tokens.length) {
    const name = unquoted(tokens.shift());
    if (!isOperator(tokens[0])) {
      const counts = /^(?:episodes|steps|return)$/;
      if (name !== "and") tests.push((pairs) => pairs.some(([key, found]) => !counts.test(key) && (found.includes(name) || (key.includes(".") && key.slice(key.indexOf(".") + 1).includes(name)))));
      continue;
    }
    const operator = tokens.shift(), keys = keysMeant(name, known);
    if (!keys.length) fault = `No run has a label or a config entry named ${name}.`;
    if (!tokens.length) break; // it is still being typed
    // A value goes on over as many words as make one that some run has.
    const values = new Set(facts.flatMap((pairs) => pairs.filter(([key]) => keys.includes(key)).map(([, found]) => found.split(/\s+/).join(" "))));
    const length = tokens.findLastIndex((_, last) => values.has(tokens.slice(0, last + 1).join(" "))) + 1 || 1;
    tests.push(comparison(keys, operator, unquoted(tokens.splice(0, length).join(" "))));
  }
  return { found: runs.filter((_, index) => tests.every((test) => test(facts[index]))), fault };
}

// Returns the labels and config entries, as [kind, name], in which these runs differ.
function differingKeys(runs) {
  return ["config", "labels"].flatMap((kind) => {
    const names = [...new Set(runs.flatMap((run) => Object.keys(run[kind])))].sort();
    return names.filter((name) => runs.some((run) => own(run[kind], name) !== own(runs[0][kind], name))).map((name) => [kind, name]);
  });
}
