"""report.html: one offline file, of bounded size however large the data."""

import base64
import hashlib
import shlex
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..data.splits import Data
from ..loaders import jpeg
from ..loaders.decode import aspect_ratio, load_square
from ..runs.evaluation import Evaluation
from ..runs.folder import REPORT
from ..runs.map_figure import Maps
from ..runs.originals import source_of
from ..runs.summary import caveats, describe_data, worst_first
from ..sources.spreadsheet import escape
from . import charts
from .catalogue import Catalogue
from .page import render

MAX_SUSPECTS = 2000
MAX_OF_EACH_ISSUE = 200
MIN_CARDS = 24
MAX_CLASSES = 30
MAX_CLASSES_WITH_TYPICAL = 100
THUMBNAIL = 160


def write_report(
    folder: Path,
    config: dict[str, Any],
    catalogue: Catalogue,
    data: Data,
    found: Evaluation,
    part_labels: Tensor | None,
    maps: Maps,
) -> None:
    classes = data.classes
    metrics = found.metrics
    by_class = charts.noise_by_class(classes, data.train.labels, found.audit)[:MAX_CLASSES]
    scored = [(title, metrics[name]) for name, title in (("test", "Test"), ("val", "Validation")) if name in metrics]
    page = render(
        "report.html",
        config=config,
        metrics=metrics,
        caveats=caveats(metrics),
        about_data=describe_data(metrics),
        classes=classes,
        by_class=by_class,
        heat_map=charts.heat_map(found.audit.transition, sorted(row["class"] for row in by_class)),
        scores=[
            (title, own, worst_first(own)[:MAX_CLASSES], charts.confusion(own, MAX_CLASSES)) for title, own in scored
        ],
        curves=charts.curves(metrics["history"]),
        maps=[
            (title, [(classes[label], _as_text(maps.picture(row, column))) for column, label in enumerate(labels)])
            for row, (title, labels) in enumerate(zip(maps.titles, maps.classes, strict=True))
        ],
        quoted_folder=shlex.quote(str(folder.absolute())),
        run=_embedded_run(folder, config, catalogue, data, found, part_labels),
    )
    (folder / REPORT).write_text(page, encoding="utf-8", errors="replace")


def _embedded_run(
    folder: Path,
    config: dict[str, Any],
    catalogue: Catalogue,
    data: Data,
    found: Evaluation,
    part_labels: Tensor | None,
) -> dict[str, Any]:
    """What the page would otherwise ask a server for. Cells for corrections.csv come escaped for spreadsheets."""
    shown = {*range(min(MIN_CARDS, catalogue.count)), *np.flatnonzero(catalogue.is_suspect)[:MAX_SUSPECTS].tolist()}
    for numbers in catalogue.with_issue.values():
        shown.update(numbers[:MAX_OF_EACH_ISSUE])
    items = [catalogue.describe(number, data.decisions) for number in sorted(shown)]
    for item in items:
        item["cells"] = [
            escape(catalogue.key(item["id"]) or ""),
            escape(catalogue.first_label(item["id"], data.decisions)),
        ]
    if part_labels is not None:
        parts = part_labels.cpu().numpy()[found.audit.ranking]
        for item in (item for item in items if item["id"] < catalogue.count):
            item["parts"] = parts[item["id"]].tolist()

    named = dict.fromkeys(label for item in items for label in (item["label"], item["predicted"]) if label is not None)
    typical = {label: catalogue.typical(label) for label in list(named)[:MAX_CLASSES_WITH_TYPICAL]}
    twins = [issue["twin"] for item in items for issue in item["issues"] if issue["twin"] is not None]
    pictured = sorted(shown.union(twins, *typical.values()))
    return {
        "name": hashlib.sha256(f"{folder.absolute()} {config['data_digest']}".encode(errors="replace")).hexdigest()[
            :16
        ],
        "classes": data.classes,
        "counts": catalogue.counts(),
        "items": items,
        "typical": typical,
        "pictures": {number: _picture(catalogue, data, number) for number in pictured},
        "class_cells": list(map(escape, data.classes)),
        "earlier": [[escape(cell) for cell in (path, *decision)] for path, decision in data.decisions.items()],
        "places": [config["data"] or "", str(folder.absolute())],
    }


def _picture(catalogue: Catalogue, data: Data, number: int) -> tuple[str, float]:
    """The training pixels, and the shape that the page stretches them back to."""
    (image,) = catalogue.images.slice(number, 1).to_pylist()
    pack = data.all_splits()[image["split"]].loader.pack
    pixels = pack.read(np.array([image["pack_row"]]))[0]
    if len(pixels) > THUMBNAIL:
        pixels = load_square(pixels, THUMBNAIL, pixels.shape[2])
    return _as_text(pixels), round(aspect_ratio(source_of(image["source"])), 3) if image["source"] else 1


def _as_text(pixels: np.ndarray) -> str:
    return base64.b64encode(jpeg.encode(pixels, 80)).decode()
