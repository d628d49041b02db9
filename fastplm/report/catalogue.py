"""Every image that a review can show, the most suspect first, and what is known of each."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..sources.corrections import Decision

TYPICAL_IMAGES = 4
NO_CLASS = -1
DECIDABLE = ("train", "unlabelled")
"""Test and validation labels are only listed."""


class Catalogue:
    """An image's number is its row in labels.csv. The other splits' images follow."""

    def __init__(self, classes: list[str], labels: pa.Table, issues: pa.Table, images: pa.Table) -> None:
        self.classes = classes
        self.count = len(labels)
        is_training = pc.equal(images["split"], "train")
        training = images.filter(is_training)
        others = images.filter(pc.invert(is_training))
        in_order = training.take(pc.index_in(labels["path"], training["path"]))
        self.images = pa.concat_tables([in_order, others]).combine_chunks()
        self.paths = pa.concat_arrays([*labels["path"].cast(pa.string()).chunks, *others["path"].chunks])
        self.splits = pc.fill_null(self.images["split"], "train")

        def padded(values: Any, filler: Any) -> np.ndarray:
            return np.concatenate([np.asarray(values), np.full(len(others), filler, np.asarray(values).dtype)])

        self.labels = np.concatenate([self._numbers(labels["label"]), self._numbers(others["label"])])
        self.predicted = padded(self._numbers(labels["predicted"]), NO_CLASS)
        self.p_label = padded(labels["p_label"], np.nan)
        self.is_suspect = padded(pc.equal(labels["suspect"], 1), False)
        statuses = labels["status"] if "status" in labels.column_names else pa.repeat("judged", self.count)
        self.is_not_judged = padded(pc.equal(statuses, "not judged"), False)
        self.issues: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self.with_issue: dict[str, list[int]] = defaultdict(list)
        self._add_issues(issues)
        self._trimmed_paths = pc.utf8_trim_whitespace(self.paths)
        self._is_decidable = np.asarray(pc.is_in(self.splits, pa.array(DECIDABLE)))

    def _numbers(self, names: Any) -> np.ndarray:
        return np.array(pc.fill_null(pc.index_in(names, pa.array(self.classes, pa.string())), NO_CLASS))

    def _find(self, splits: Any, paths: Any) -> list[int | None]:
        keys = pc.binary_join_element_wise(self.splits, self.paths, "/")
        return pc.index_in(pc.binary_join_element_wise(splits, paths, "/"), keys).to_pylist()

    def _add_issues(self, issues: pa.Table) -> None:
        numbers = self._find(issues["split"], issues["path"])
        in_training = self._find("train", issues["other"])
        beside = self._find(issues["split"], issues["other"])
        number_of_class = {name: number for number, name in enumerate(self.classes)}
        for number, first, second, issue in zip(numbers, in_training, beside, issues.to_pylist(), strict=True):
            if number is None:
                continue
            kind = issue["issue"]
            twin = (second if first is None else first) if kind in ("duplicate", "conflict", "leak") else None
            self.issues[number].append({"kind": kind, "other": issue["other"], "twin": twin})
            self.with_issue[kind].append(number)
            if kind in ("unlabelled", "test label"):
                self.predicted[number] = number_of_class.get(issue["other"], NO_CLASS)

    def decided(self, decisions: dict[str, Decision]) -> np.ndarray:
        """A mask."""
        return np.asarray(pc.is_in(self._trimmed_paths, pa.array(decisions, pa.string()))) & self._is_decidable

    def select(
        self, label: int | None, predicted: int | None, issue: str, status: str, decisions: dict[str, Decision]
    ) -> np.ndarray:
        """The numbers of the images that pass every filter. `issue` may also be `suspect`, or empty for all."""
        chosen = np.ones(len(self.labels), bool)
        if issue == "suspect":
            chosen &= self.is_suspect
        elif issue:
            chosen &= np.isin(np.arange(len(chosen)), self.with_issue.get(issue, []))
        if label is not None:
            chosen &= self.labels == label
        if predicted is not None:
            chosen &= self.predicted == predicted
        if status in ("open", "reviewed"):
            chosen &= self.decided(decisions) == (status == "reviewed")
        elif status == "not judged":
            chosen &= self.is_not_judged
        return np.flatnonzero(chosen)

    def typical(self, label: int) -> list[int]:
        """The surest images of a class that have no issue."""
        rows = np.flatnonzero((self.labels == label)[: self.count] & ~self.is_suspect[: self.count])
        return [row for row in rows[::-1][: 50 * TYPICAL_IMAGES].tolist() if row not in self.issues][:TYPICAL_IMAGES]

    def key(self, number: int) -> str | None:
        """The image's path in corrections.csv; None if it cannot be decided on."""
        return self._trimmed_paths[number].as_py() if self._is_decidable[number] else None

    def describe(self, number: int, decisions: dict[str, Decision]) -> dict[str, Any]:
        """As the page takes it. A decision's label is None for an image that is dropped."""
        label, predicted = (int(column[number]) for column in (self.labels, self.predicted))
        decision = decisions.get(self.key(number) or "")
        return {
            "id": number,
            "path": self.paths[number].as_py(),
            "split": self.splits[number].as_py(),
            "decidable": bool(self._is_decidable[number]),
            "label": None if label == NO_CLASS else label,
            "predicted": None if predicted == NO_CLASS else predicted,
            "chance": None if number >= self.count or self.is_not_judged[number] else float(self.p_label[number]),
            "suspect": bool(self.is_suspect[number]),
            "judged": not self.is_not_judged[number],
            "issues": self.issues.get(number, []),
            "decision": decision and {"label": decision.final_label},
        }

    def first_label(self, number: int, decisions: dict[str, Decision]) -> str:
        """The label in the data itself, which an earlier round may have changed."""
        earlier = decisions.get(self.key(number) or "")
        if earlier:
            return earlier.was
        return "" if self.labels[number] == NO_CLASS else self.classes[self.labels[number]]

    def counts(self) -> dict[str, int]:
        return {"suspect": int(self.is_suspect.sum())} | {kind: len(rows) for kind, rows in self.with_issue.items()}
