// Pages, filters, keys and undo. `store` holds the images and the decisions.
const byId = (id) => document.getElementById(id);
const FILTERS = ["issue", "label", "predicted", "status"];
const undoable = [];
let page = { items: [] };
let from = 0;
let current = 0;
let pending = Promise.resolve();

// Actions run in the order of their keys, however slow the disk is, and a failure is shown.
function inTurn(action) {
  pending = pending.then(action).catch((error) => {
    Object.assign(byId("problem"), { hidden: false, textContent: `That was not done. ${error.message}` });
  });
}

function filters() {
  return Object.fromEntries(FILTERS.map((name) => [name, byId(name).value]));
}

async function showPage(first, place = 0) {
  page = await store.page(filters(), first);
  from = first;
  history.replaceState(null, "", `#${new URLSearchParams({ ...filters(), from })}`);
  const hadFocus = byId("cards").contains(document.activeElement);
  byId("cards").replaceChildren(...page.items.map(() => element("div", "card")));
  page.items.forEach((_, number) => drawCard(number));
  const range = `${(page.start + 1).toLocaleString("en")} to ${(page.start + page.items.length).toLocaleString("en")}`;
  byId("position").textContent = page.items.length ? `${range} of ${page.total.toLocaleString("en")}` : "No images";
  byId("previous").disabled = page.previous === null;
  byId("next").disabled = page.next === null;
  showCount(page.decided);
  moveTo(place, hadFocus);
}

function drawCard(number) {
  const card = byId("cards").children[number];
  card.setAttribute("role", "listitem");
  Object.assign(card.dataset, { number, action: actionOf(page.items[number]) });
  card.replaceChildren(...cardContent(page.items[number]));
}

function showCount(decided) {
  byId("count").textContent = `${decided.toLocaleString("en")} decided`;
  byId("undo").disabled = !undoable.length;
}

// Only the current card is a tab stop.
function moveTo(number, takesFocus = true) {
  current = Math.max(0, Math.min(number, page.items.length - 1));
  const cards = [...byId("cards").children];
  cards.forEach((card, own) => {
    card.tabIndex = own === current ? 0 : -1;
    card.classList.toggle("current", own === current);
  });
  const item = page.items[current];
  byId("beside").replaceChildren(...(item ? [comparison(item, page.typical, 2 * SMALL)] : []));
  if (item && byId("zoom").open) drawZoom();
  else if (item && takesFocus) cards[current].focus();
}

function drawZoom() {
  const item = page.items[current];
  byId("zoom").lastElementChild.replaceChildren(element("p", "path", item.path), comparison(item, page.typical, LARGE));
}

async function turnTo(first, place = 0) {
  if (first === null) return;
  await showPage(first);
  moveTo(place);
}

function step(distance) {
  const number = current + distance;
  if (number >= page.items.length && page.next !== null) return turnTo(page.next);
  if (number < 0 && page.previous !== null) return turnTo(page.previous, PAGE_SIZE);
  return moveTo(number);
}

// A change names an image and its new decision: a class, null to drop it, or no decision at all.
async function decide(changes) {
  if (!changes.length) return;
  const numbers = changes.map(({ id }) => page.items.findIndex((item) => item.id === id));
  const before = numbers.map((number) => ({ id: page.items[number].id, decision: page.items[number].decision }));
  const { decided } = await store.decide(changes);
  undoable.push({ changes: before, from, filters: filters(), place: current });
  numbers.forEach((number, own) => {
    page.items[number].decision = changes[own].decision;
    drawCard(number);
  });
  byId("problem").hidden = true;
  showCount(decided);
}

async function undo() {
  const last = undoable.at(-1);
  if (!last) return;
  await store.decide(last.changes);
  undoable.pop();
  for (const name of FILTERS) byId(name).value = last.filters[name];
  await turnTo(last.from, page.items.length && last.place);
  const place = page.items.findIndex(({ id }) => id === last.changes[0].id);
  if (place >= 0) moveTo(place);
}

// `label` is a class's name, or null to drop the image.
async function mark(label, { toggles = false } = {}) {
  const item = page.items[current];
  if (!item?.decidable || label === undefined) return;
  const takesBack = toggles && item.decision?.label === label;
  await decide([{ id: item.id, decision: takesBack ? null : { label } }]);
  if (toggles) moveTo(current);
  else await step(1);
}

async function acceptPage() {
  const open = page.items.filter((item) => item.decidable && !item.decision && item.predicted !== null);
  await decide(open.map(({ id, predicted }) => ({ id, decision: { label: run.classes[predicted] } })));
}

function openPicker() {
  if (!page.items[current]?.decidable) return;
  byId("picker").querySelector("input").value = "";
  byId("picker").showModal();
}

function toggleZoom() {
  if (byId("zoom").open) return byId("zoom").close();
  if (!page.items.length) return;
  drawZoom();
  byId("zoom").showModal();
}

const columns = () => getComputedStyle(byId("cards")).gridTemplateColumns.split(" ").length;
const KEYS = {
  k: (how) => mark(run.classes[page.items[current]?.label], how),
  a: (how) => mark(run.classes[page.items[current]?.predicted], how),
  d: (how) => mark(null, how),
  r: openPicker,
  z: toggleZoom,
  u: undo,
  A: acceptPage,
  n: () => turnTo(page.next),
  p: () => turnTo(page.previous),
  ArrowRight: () => step(1),
  ArrowLeft: () => step(-1),
  ArrowDown: () => step(columns()),
  ArrowUp: () => step(-columns()),
};

document.addEventListener("keydown", (event) => {
  const letter = event.shiftKey ? event.key.toUpperCase() : event.key.toLowerCase(); // Caps Lock is not Shift
  const key = event.key.length === 1 ? letter : event.key;
  const isTyping = event.target.matches("input, select") || byId("picker").open;
  const scrollsPage = key.startsWith("Arrow") && !event.target.closest("#cards, #zoom");
  if (!Object.hasOwn(KEYS, key) || isTyping || scrollsPage || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  inTurn(() => KEYS[key]());
});

byId("cards").addEventListener("click", ({ target }) => {
  const card = target.closest(".card");
  const key = target.closest(".frame") ? "z" : target.dataset.key;
  if (!card) return;
  inTurn(() => {
    moveTo(Number(card.dataset.number));
    return key && KEYS[key]({ toggles: true });
  });
});

byId("zoom").addEventListener("click", ({ target, offsetX, offsetY }) => {
  const lens = target.closest(".lens");
  if (lens?.classList.toggle("close")) lens.scrollTo(2 * offsetX, 2 * offsetY);
});

byId("picker").addEventListener("submit", (event) => {
  const input = event.target.querySelector("input");
  const alike = run.classes.filter((name) => name.toLowerCase().startsWith(input.value.toLowerCase()));
  const label = run.classes.includes(input.value) ? input.value : alike.length === 1 ? alike[0] : undefined;
  if (label === undefined) {
    event.preventDefault();
    input.select();
  } else inTurn(() => mark(label));
});

for (const [id, key] of Object.entries({ undo: "u", "accept-page": "A", previous: "p", next: "n" })) {
  byId(id).addEventListener("click", () => inTurn(KEYS[key]));
}
for (const name of FILTERS) byId(name).addEventListener("change", () => inTurn(() => showPage(0)));

// Another tab may have decided meanwhile.
for (const name of ["storage", "visibilitychange"]) {
  addEventListener(name, () => document.hidden || inTurn(() => showPage(from, current)), true);
}

for (const [kind, count] of Object.entries(run.counts).sort(([kind]) => (kind === "suspect" ? -1 : 0))) {
  byId("issue").add(new Option(`${kind} (${count.toLocaleString("en")})`, kind));
}
byId("issue").add(new Option("all images", ""));
run.classes.forEach((name, number) => {
  for (const id of ["label", "predicted"]) byId(id).add(new Option(name, number));
  byId("class-names").append(new Option(name, name));
});
const resumed = new URLSearchParams(location.hash.slice(1));
byId("issue").value = run.counts.suspect ? "suspect" : "";
for (const name of FILTERS) if (resumed.has(name)) byId(name).value = resumed.get(name);
inTurn(() => showPage(Number(resumed.get("from"))));
