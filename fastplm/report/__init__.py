"""report.html: one offline file, of bounded size however large the data."""

import base64
import shlex
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from torch import Tensor

from ..audit.duplicates import find_duplicates
from ..audit.verdicts import Audit
from ..data.splits import UNKNOWN, Data, Split
from ..loaders import jpeg
from ..loaders.decode import load_square
from ..runs.caveats import caveats
from ..runs.map_figure import Maps
from ..sources.spreadsheet import escape
from . import charts

MAX_SUSPECTS = 500
MIN_CARDS = 12
MAX_DUPLICATES = 60
MAX_CLASSES = 30
THUMBNAIL = 160


def write_report(
    path: Path,
    config: dict[str, Any],
    metrics: dict[str, Any],
    data: Data,
    audit: Audit,
    part_labels: Tensor | None,
    maps: Maps,
) -> None:
    classes = data.classes
    train = data.train
    parts = None if part_labels is None else part_labels.cpu().numpy()

    def picture(split: Split, index: int) -> dict[str, Any]:
        label = split.labels[index]
        name = "a class not in training" if label == UNKNOWN else classes[label]
        return {"path": split.paths[index], "label": name, "jpeg": _thumbnail(split, index)}

    def card(index: int) -> dict[str, Any]:
        return picture(train, index) | {
            "index": index,
            "cell": escape(train.paths[index]),
            "given": int(train.labels[index]),
            "predicted": int(audit.predicted[index]),
            "p_label": float(audit.p_label[index]),
            "judged": bool(audit.judged[index]),
            "parts": [] if parts is None else [classes[label] for label in parts[index]],
        }

    shown = audit.most_suspect(min(max(metrics["suspects"], MIN_CARDS), MAX_SUSPECTS))
    duplicates = find_duplicates(train, data.test)
    pairs = [
        {
            "first": card(pair.train_index),
            "second": picture(data.test, pair.other_index) if data.test and pair.in_test else card(pair.other_index),
            **pair._asdict(),
        }
        for in_test in (False, True)
        for pair in [pair for pair in duplicates if pair.in_test == in_test][: MAX_DUPLICATES // 2]
    ]
    by_class = charts.noise_by_class(classes, train.labels, audit)[:MAX_CLASSES]
    options = [
        f"--{name}-column {shlex.quote(config[f'{name}_column'])}"
        for name in ("path", "label", "group")
        if config[f"{name}_column"]
    ]

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True, trim_blocks=True)
    page = environment.get_template("report.html").render(
        config=config,
        metrics=metrics,
        caveats=caveats(metrics),
        classes=classes,
        by_class=by_class,
        heat_map=charts.heat_map(audit.transition, sorted(row["class"] for row in by_class)),
        curves=charts.curves(metrics["history"]),
        cards=[card(int(index)) for index in shown],
        maps=[
            (title, [(classes[label], _as_text(maps.picture(row, column))) for column, label in enumerate(labels)])
            for row, (title, labels) in enumerate(zip(maps.titles, maps.classes, strict=True))
        ],
        pairs=pairs,
        conflicts=sum(not pair.in_test for pair in duplicates),
        leaks=len({pair.other_index for pair in duplicates if pair.in_test}),
        options=" ".join(options),
        script_data={"classes": classes, "cells": list(map(escape, classes)), "data": config["data"] or ""},
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def _thumbnail(split: Split, index: int) -> str:
    pixels = split.read(slice(index, index + 1))[0]
    if len(pixels) > THUMBNAIL:
        pixels = load_square(pixels, THUMBNAIL, pixels.shape[2])
    return _as_text(pixels)


def _as_text(pixels: np.ndarray) -> str:
    return base64.b64encode(jpeg.encode(pixels, 80)).decode()
