// The images are in this file, and the marks in the browser's storage: one entry each, so that two tabs lose none.
const markKey = (id) => `fastplm ${run.name} ${id}`;

function withMark(item) {
  const stored = localStorage.getItem(markKey(item.id));
  return stored === null ? { ...item } : { ...item, decision: JSON.parse(stored) };
}

function passes(item, { label, predicted, issue, status }) {
  const hasIssue = issue === "suspect" ? item.suspect : item.issues.some(({ kind }) => kind === issue);
  const statuses = { "": true, open: !item.decision, reviewed: item.decision, "not judged": !item.judged };
  const isOfClass = (wanted, own) => wanted === "" || Number(wanted) === own;
  return (!issue || hasIssue) && statuses[status] && isOfClass(label, item.label) && isOfClass(predicted, item.predicted);
}

// The earlier rounds' rows, and this one's over them. The cells are already escaped for spreadsheets.
function correctionRows() {
  const rows = new Map(run.earlier.map((row) => [row[0], row]));
  for (const { decision, decidable, cells: [path, was] } of run.items.map(withMark)) {
    if (!decidable) continue;
    const label = run.class_cells[run.classes.indexOf(decision?.label)];
    if (!decision) rows.delete(path);
    else if (decision.label === null) rows.set(path, [path, was, "drop", was]);
    else rows.set(path, [path, label, label === was ? "keep" : "relabel", was]);
  }
  return [...rows.values()];
}

const store = {
  async page(filters, from) {
    const matches = run.items.map(withMark).filter((item) => passes(item, filters));
    const start = matches.filter(({ id }) => id < from).length;
    return {
      items: matches.slice(start, start + PAGE_SIZE),
      start,
      total: matches.length,
      previous: start ? matches[Math.max(start - PAGE_SIZE, 0)].id : null,
      next: matches[start + PAGE_SIZE]?.id ?? null,
      typical: run.typical,
      decided: correctionRows().length,
    };
  },
  async decide(changes) {
    for (const { id, decision } of changes) localStorage.setItem(markKey(id), JSON.stringify(decision));
    return { decided: correctionRows().length };
  },
  picture: (id) => ({ source: `data:image/jpeg;base64,${run.pictures[id][0]}`, shape: run.pictures[id][1] }),
};

document.getElementById("save").addEventListener("click", () => {
  const rows = [["path", "label", "action", "was", "data", "run"], ...correctionRows().map((row) => [...row, ...run.places])];
  const lines = rows.map((row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
});
