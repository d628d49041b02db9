"""What a review and the accepted suggestions change."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...sources.corrections import Decision

ADDED = ["original_label", "change"]
"""The columns that say so."""


class Change(NamedTuple):
    label: str
    """Empty for an image that is dropped."""
    was: str
    kind: str


def list_changes(
    labels: pa.Table, images: pa.Table, issues: pa.Table, decisions: dict[str, Decision], accept: float | None
) -> dict[str, Change]:
    """By path. A person's decision goes before any suggestion."""
    changes = {}
    if accept is not None:
        if not 0.5 <= accept <= 1:
            raise InputError(f"--accept must be a chance from 0.5 to 1, not {accept}.")
        if images["p_predicted"].null_count == len(images):
            raise InputError("This run is from release 0.2, which kept no chance for its suggestions. Train it again.")
        changes = _sure_suggestions(labels, images, issues, accept)
    for path, decision in decisions.items():
        changes[path] = Change(
            decision.final_label or "", decision.was, "reviewed" if decision.final_label else "dropped"
        )
    return changes


def _sure_suggestions(labels: pa.Table, images: pa.Table, issues: pa.Table, accept: float) -> dict[str, Change]:
    sure = set(images.filter(pc.field("p_predicted") >= accept)["path"].to_pylist())
    changes = {}
    for issue in issues.to_pylist():
        if issue["issue"] == "outlier":
            sure.discard(issue["path"])
        elif issue["issue"] == "unlabelled" and issue["score"] >= accept:
            changes[issue["path"].strip()] = Change(issue["other"], "", "accepted")
    for row in labels.filter(pc.field("suspect") == 1).to_pylist():
        if row["path"] in sure:
            changes[row["path"].strip()] = Change(row["predicted"], row["label"], "accepted")
    return changes


def final_rows(config: dict[str, Any], images: pa.Table, changes: dict[str, Change]) -> list[dict[str, Any]]:
    """The images that DATA held, and those that an earlier round dropped."""
    rows = []
    listed = set()
    for image in images.to_pylist():
        split = "train" if image["split"] == "unlabelled" else image["split"]
        if split != "train" and split in config.get("given_splits", ()):
            continue
        label = image["label"] or ""
        change = (changes.get(image["path"].strip()) if split == "train" else None) or Change(label, label, "")
        rows.append({"split": split, "path": image["path"], "source": image["source"], "change": change})
        listed.add(image["path"].strip() if split == "train" else None)
    gone = {path: change for path, change in changes.items() if path not in listed}
    return rows + [{"split": "train", "path": path, "source": None, "change": change} for path, change in gone.items()]
