"use strict";
// `run.cells` and each card's path are already escaped for spreadsheets.
const run = JSON.parse(document.getElementById("run").textContent);
const marks = new Map();
let unsaved = false;

function classPicker(card, label) {
  const picker = document.createElement("select");
  picker.setAttribute("aria-label", "New label");
  run.classes.forEach((name, number) => picker.add(new Option(name, number, false, number === label)));
  picker.addEventListener("change", () => setMark(card, "relabel", Number(picker.value)));
  return picker;
}

// An image may appear among both the suspects and the duplicates.
function setMark(card, action, label) {
  const { index, path, given } = card.dataset;
  if (action) marks.set(index, { path, given, action, label });
  else marks.delete(index);
  for (const twin of document.querySelectorAll(`.card[data-index="${index}"]`)) {
    twin.dataset.marked = action;
    for (const button of twin.querySelectorAll("button")) {
      button.setAttribute("aria-pressed", button.dataset.action === action);
    }
    const picker = twin.querySelector("select");
    if (action !== "relabel") picker?.remove();
    else if (picker) picker.value = label;
    else twin.querySelector("figcaption").append(classPicker(twin, label));
  }
  unsaved = marks.size > 0;
  document.getElementById("count").textContent = marks.size ? `${marks.size} marked` : "Nothing marked";
  document.getElementById("save").disabled = !marks.size;
}

document.addEventListener("click", ({ target }) => {
  const { action } = target.dataset;
  if (!action) return;
  const card = target.closest(".card");
  const label = Number(action === "relabel" ? card.dataset.predicted : card.dataset.given);
  setMark(card, card.dataset.marked === action ? "" : action, label);
});

document.getElementById("save").addEventListener("click", () => {
  const rows = [["path", "label", "action", "was", "data"]];
  for (const { path, given, action, label } of marks.values()) {
    rows.push([path, run.cells[label], action, run.cells[given], run.data]);
  }
  const lines = rows.map((row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
  unsaved = false;
});

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
