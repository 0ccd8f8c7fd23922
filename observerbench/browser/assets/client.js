
// Asking the server, the address as a view's state, and what the lists share.

const POLL_MS = 3000;
const HOME = `/${location.pathname.split("/")[1]}`;

// Returns the address of a `path`, which begins with a slash, under HOME, where every page lies.
function addressOf(path, values) {
  const query = `${new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""))}`;
  return HOME + path + (query && `?${query.replaceAll("%2C", ",")}`);
}

const asked = () => Object.fromEntries(new URLSearchParams(location.search));
const withAsked = (changes) => addressOf(location.pathname.slice(HOME.length), { ...asked(), ...changes });
const episodeAddress = (id) => `${HOME}/episode/${encodeURIComponent(id)}`;

async function fetchText(name, values, signal) {
  let response, text;
  try {
    response = await fetch(addressOf(`/data/${name}`, values), { signal });
    text = await response.text();
  } catch (error) {
    throw signal?.aborted ? error : new Refusal("The server does not answer. Start it again: obench browse");
  }
  if (!response.ok) throw Object.assign(new Refusal(text), { isLasting: true }); // asking again would get the same
  return text;
}

const fetchData = async (name, values) => JSON.parse(await fetchText(name, values));

const isSelecting = () => !getSelection().isCollapsed;

// Draws what the server gives, and again whenever that changes, for as long as it `mayChange`. `failed` is called if
// a new question gets no answer. Returns the function that asks anew, which dims the view unless it is `quietly`.
function follow(name, values, draw, { mayChange = () => true, failed = () => {} } = {}) {
  let timer, request, drawn, data, hasFailed;
  async function ask(anew) {
    clearTimeout(timer);
    request?.abort();
    const { signal } = (request = new AbortController());
    if (anew) data = drawn = null;
    byId("view").classList.toggle("busy", anew);
    try {
      const text = document.hidden && drawn ? drawn : await fetchText(name, values(), signal);
      if (anew || hasFailed) byId("failure").hidden = true;
      // An update waits while the user has text selected.
      if ((text !== drawn || hasFailed) && !(drawn && isSelecting())) keepingFocus(() => draw((data = JSON.parse((drawn = text)))));
      hasFailed = false;
    } catch (error) {
      if (signal.aborted) return;
      showFailure(error);
      hasFailed = true;
      if (!data) failed();
      if (!data && error.isLasting) return byId("view").classList.remove("busy");
    }
    byId("view").classList.remove("busy");
    if (!data || mayChange(data)) timer = setTimeout(ask, data?.waiting && !hasFailed ? 50 : POLL_MS, false);
  }
  ask(false);
  return ({ quietly = false } = {}) => ask(!quietly);
}

function keepingFocus(redraw) {
  const { id } = document.activeElement, left = document.querySelector(".listing")?.scrollLeft, top = scrollY;
  redraw();
  if (id && document.activeElement.id !== id) byId(id)?.focus({ preventScroll: true });
  if (left) document.querySelector(".listing")?.scrollTo(left, 0);
  if (scrollY !== top) scrollTo(scrollX, top);
}

// Keeps some of a view's state with its entry in the history.
const keep = (values) => history.replaceState({ ...history.state, ...values }, "");
// The browser cannot restore the scroll itself, as the page is drawn late.
const scrollKey = () => `scroll ${location.pathname}${location.search}`;
const keepScroll = () => sessionStorage.setItem(scrollKey(), scrollY);
const cameBack = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
const restoreScroll = (wanted = cameBack) => wanted && scrollTo(0, sessionStorage.getItem(scrollKey()) ?? 0);

// The links at the top lead to each view as it was left.
function rememberView() {
  sessionStorage.setItem(`view ${location.pathname}`, location.search);
  for (const link of document.querySelectorAll("#top a")) link.search = link.pathname === location.pathname ? "" : (sessionStorage.getItem(`view ${link.pathname}`) ?? "");
}

const collator = new Intl.Collator("en", { numeric: true });
const pieces = (text) => `${text}`.split(/(\d+(?:\.\d+)?(?:e-\d+)?)/);

// Numbers are ordered by their values, also within a name, as in lr0.0003 and lr0.01.
function inOrder(a, b) {
  if (Number(a) - Number(b)) return Number(a) - Number(b);
  const others = pieces(b);
  return pieces(a).map((piece, place) => (place % 2 ? piece - others[place] : collator.compare(piece, others[place] ?? ""))).find(Boolean) ?? collator.compare(a, b);
}

const state = (title, ...words) => el("p", { class: "state card" }, el("b", {}, title), words);
const command = (text) => el("code", {}, text);
const onStore = (text) => command(`${text} --store ${document.querySelector("#top code").dataset.word}`);

function drawFaults(faults) {
  const open = byId("faults").firstChild?.open;
  const advice = ["Put the files back from a copy, keep what is sound with ", onStore("obench export RUN --salvage --out sound.zip"), ", or delete a run with ", onStore("obench rm RUN"), "."];
  const title = el("summary", {}, el("b", {}, "Part of the store cannot be read, and is left out. "), counted(faults.length, "fault"));
  fill(byId("faults"), faults.length > 0 && el("details", { class: "notice", ...(open && { open }) }, title, faults.map((fault) => el("p", {}, fault)), el("p", {}, advice)));
}

const STATUS_TONES = { running: "running", finished: "faint", crashed: "bad", error: "bad" };
const statusOf = (status) => el("span", { class: `status ${STATUS_TONES[status] ?? "warn"}` }, status);
const chipsOf = (labels) => el("span", { class: "chips" }, Object.entries(labels).map(([name, value]) => labelChip([name, `${value}`])));

function tickBox(id, name, checked, change) {
  const box = Object.assign(el("input", { type: "checkbox", id: `tick-${id}`, "aria-label": name }), { checked });
  box.addEventListener("change", () => change(box.checked));
  return el("label", {}, box);
}

// Returns a table that sorts. A column has a `name`, a `cell` for each row, perhaps a `kind`, and a `key` if it sorts.
function listing(columns, rows, { sort, descending }, sortBy) {
  const head = ({ name, key, kind = "" }) => {
    const button = key && el("button", { type: "button", id: `sort-${key}` }, name);
    button?.addEventListener("click", () => sortBy({ sort: key, descending: key === sort && !descending ? 1 : null }));
    return el("th", { class: kind, ...(key && key === sort && { "aria-sort": descending ? "descending" : "ascending" }) }, button ?? name);
  };
  const line = (row) => el("tr", {}, columns.map(({ cell, kind = "" }) => el("td", { class: kind }, cell(row))));
  return el("div", { class: "card listing" }, el("table", {}, el("tr", {}, columns.map(head)), rows.map(line)));
}

document.querySelector(`#top a[href="${CSS.escape(location.pathname)}"]`)?.setAttribute("aria-current", "page");
rememberView();
addEventListener("pagehide", keepScroll);
