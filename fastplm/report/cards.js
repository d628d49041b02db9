// Builds the elements that show an image. Users' text only ever becomes text nodes.
const SMALL = 384;
const LARGE = 2560;
const ISSUE_TEXTS = {
  duplicate: "A copy of",
  conflict: "Another label is on its copy",
  leak: "Also in the training data, as",
  outlier: "Like no class; not trained on",
  blank: "Blank",
  blurry: "Blurry",
  "rare class": "Its class has very few images",
  unlabelled: "No label yet",
  "test label": "The model doubts this label",
};

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function frame(id, size, description = "") {
  const { source, shape } = store.picture(id, size);
  const image = Object.assign(new Image(), { src: source, alt: description });
  if (shape) {
    const sides = { width: `${100 * Math.min(shape, 1)}%`, height: `${100 / Math.max(shape, 1)}%` };
    Object.assign(image.style, sides, { objectFit: "fill" });
  }
  return element("div", "frame", image);
}

function chanceText(chance) {
  if (chance >= 0.01) return `${Math.min(Math.round(100 * chance), 99)}%`;
  return chance < 1e-5 ? "under 1 in 100,000" : `1 in ${Number((1 / chance).toPrecision(2)).toLocaleString("en")}`;
}

function actionOf({ decision, label }) {
  if (!decision) return "";
  if (decision.label === null) return "drop";
  return decision.label === run.classes[label] ? "keep" : "relabel";
}

function named(title, label) {
  return label !== null && element("div", "", `${title} `, element("b", "", run.classes[label]));
}

function issueLine({ kind, other, twin }) {
  return element("div", "issue", ISSUE_TEXTS[kind], twin !== null && ` ${other}`);
}

function actionButtons(item) {
  const action = actionOf(item);
  const isAccepted = action === "relabel" && item.decision.label === run.classes[item.predicted];
  const buttons = [
    ["k", "Keep", action === "keep", item.label === null],
    ["a", "Accept", isAccepted, item.predicted === null || item.predicted === item.label],
    ["r", "Other", action === "relabel" && !isAccepted, false],
    ["d", "Drop", action === "drop", false],
  ].map(([key, text, isPressed, disabled]) => {
    const button = Object.assign(element("button", "", text), { disabled, tabIndex: -1 });
    button.dataset.key = key;
    button.setAttribute("aria-keyshortcuts", key);
    button.setAttribute("aria-pressed", isPressed);
    return button;
  });
  return element("div", "actions", ...buttons);
}

function cardContent(item) {
  const action = actionOf(item);
  return [
    frame(item.id, SMALL, item.path),
    element("div", "path", item.split === "train" ? item.path : `${item.split}: ${item.path}`),
    named("Given", item.label),
    item.predicted !== item.label && named("Suggested", item.predicted),
    item.chance !== null && element("div", "note", `Label right: ${chanceText(item.chance)}`),
    !item.judged && element("div", "note", "Not judged"),
    item.parts && element("div", "note", `Crops: ${[...new Set(item.parts)].map((part) => run.classes[part]).join(", ")}`),
    ...item.issues.map(issueLine),
    action === "relabel" && element("div", "", "Now ", element("b", "", item.decision.label)),
    item.decidable && actionButtons(item),
  ].filter(Boolean);
}

function comparison(item, typical, size) {
  const strip = (title, ids) => ids?.length && [element("h3", "", title), element("div", "strip", ...ids.map((id) => frame(id, SMALL)))];
  const twins = item.issues.map(({ twin }) => twin).filter((twin) => twin !== null);
  const strips = [
    strip("Its copy", twins),
    strip(`Typical of the given class, ${run.classes[item.label]}`, typical[item.label]),
    item.predicted !== item.label && strip(`Typical of the suggested class, ${run.classes[item.predicted]}`, typical[item.predicted]),
  ];
  const lens = element("div", "lens", frame(item.id, size, item.path));
  return element("div", "comparison", lens, element("div", "", ...strips.filter(Boolean).flat()));
}
