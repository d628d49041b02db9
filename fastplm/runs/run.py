"""A finished run: its results, and its model at work."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ..config import Config
from ..errors import InputError
from ..sources import read_samples
from .caveats import caveats
from .folder import MAPS, METRICS, REPORT, read_config
from .tables import read_written_transition


class Run:
    """A finished run, as `fastplm.train` and `fastplm.load` give it. It has `config`, `metrics` and `classes`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()
        config = read_config(self.folder)
        if config is None:
            raise InputError(f"{folder} is not a run folder: it has no config.json from fastplm.")
        if not (self.folder / METRICS).exists():
            raise InputError(f"The run in {folder} did not finish. Give its training command again to resume it.")
        self.config: dict[str, Any] = config
        self.metrics: dict[str, Any] = json.loads((self.folder / METRICS).read_text(encoding="utf-8"))
        self.classes: list[str] = self.metrics["classes"]

    @cached_property
    def labels(self) -> pa.Table:
        """path, label, predicted, p_label, suspect and status, most suspect first."""
        return pyarrow.parquet.read_table(self.folder / "labels.parquet")

    @cached_property
    def transition(self) -> np.ndarray:
        """T [classes, classes]: a row for each true class, and a column for each given label."""
        return read_written_transition(self.folder / "transition.csv")

    @cached_property
    def model(self) -> Any:
        """A plain timm model, in evaluation mode."""
        from ..models.saving import open_model

        return open_model(self.folder / "model")

    def predict(self, images: Any, path_column: str | None = None) -> pa.Table:
        """path, predicted and confidence, a row per image and in order. An unreadable image has nulls.

        `images` is a file, a folder, a table, tar shards, a data frame, an array, or a list of paths or images.
        """
        samples = read_samples(images, Config(path_column=path_column), labelled=False)
        from .prediction import predict

        return predict(self.model, samples, self.classes)

    def export(self, path: str | Path) -> float:
        """Write the model as ONNX. Returns the largest difference between its logits and torch's."""
        from .export import export_onnx

        return export_onnx(self.model, Path(path), self.classes)

    def draw_maps(self, path: str | Path) -> None:
        """The activation maps of the most suspect images, in any format that matplotlib writes."""
        from .map_figure import draw_maps

        draw_maps(self.folder / MAPS, self.classes, Path(path))

    def summary(self) -> str:
        metrics = self.metrics
        lines = [f"Test accuracy: {metrics['test_accuracy']:.2%}"] if "test_accuracy" in metrics else []
        lines.append(
            f"Suspect labels: {metrics['suspects']:,} of {metrics['images']:,} "
            f"(estimated noise {metrics['estimated_noise_rate']:.1%}), listed in {self.folder / 'labels.csv'}"
        )
        return "\n".join([*lines, *caveats(metrics), f"Report: {self.folder / REPORT}"])


def load(folder: str | Path) -> Run:
    """Open the finished run in `folder`."""
    return Run(folder)
