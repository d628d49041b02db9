"""The numbers behind the report's charts."""

from itertools import groupby
from typing import Any

import numpy as np

from ..audit.verdicts import Audit

WIDTH = 260
HEIGHT = 90


def noise_by_class(classes: list[str], labels: np.ndarray, audit: Audit) -> list[dict[str, Any]]:
    """A row per given label, the noisiest first, with the class that its suspects most often belong to."""
    count = len(classes)
    images = np.bincount(labels, minlength=count)
    noise = np.bincount(labels, (1 - audit.p_label) * audit.judged, count) / np.maximum(images, 1)
    suspects = np.bincount(labels[audit.suspect], minlength=count)
    swaps, times = np.unique(labels[audit.suspect] * count + audit.predicted[audit.suspect], return_counts=True)
    usually = {swap // count: classes[swap % count] for swap in swaps[np.argsort(times)].tolist()}
    return [
        {"class": label, "images": images[label], "noise": noise[label], "suspects": suspects[label]}
        | {"usually": usually.get(label, "")}
        for label in np.argsort(-noise, kind="stable").tolist()
    ]


def heat_map(transition: np.ndarray, shown: list[int]) -> dict[str, Any]:
    return {"classes": shown, "rows": transition[np.ix_(shown, shown)].tolist()}


def curves(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """An SVG polyline for each stage's training loss and held-out score."""
    lines = []
    for stage, group in groupby(history, lambda record: record["stage"]):
        records = list(group)
        for key, title in (("loss", "training loss"), ("score", "held-out score")):
            points = np.array([(record["epoch"], record[key]) for record in records if key in record])
            if len(points) > 1:
                x, y = ((points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-12)).T
                path = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x * WIDTH, (1 - y) * HEIGHT, strict=True))
                title = f"{stage.replace('_', ' ')}: {title}"
                lines.append({"title": title, "points": path, "first": points[0], "last": points[-1]})
    return lines


def confusion(scores: dict[str, Any], max_classes: int) -> dict[str, Any] | None:
    """As `heat_map`, of the classes with the most errors."""
    if scores["confusion"] is None:
        return None
    counts = np.array(scores["confusion"])
    shown = sorted(np.argsort(counts.diagonal() - counts.sum(1), kind="stable")[:max_classes].tolist())
    return heat_map(counts / np.maximum(counts.sum(1, keepdims=True), 1), shown)
