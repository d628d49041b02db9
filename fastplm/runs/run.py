"""A finished run: its results, and its model at work."""

import html
import json
import shlex
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ..config import Config
from ..errors import InputError
from ..sources import read_images, read_samples
from ..sources.labels import normalise_label
from .folder import MAPS, METRICS, REPORT, read_config
from .summary import caveats, describe_data, describe_model
from .tables import ISSUES_SCHEMA, read_written_transition

if TYPE_CHECKING:
    from .prediction import Piece, Predictor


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
    def issues(self) -> pa.Table:
        """path, split, issue, score and other: what else is wrong with the data."""
        path = self.folder / "issues.parquet"
        return pyarrow.parquet.read_table(path) if path.exists() else ISSUES_SCHEMA.empty_table()

    @cached_property
    def transition(self) -> np.ndarray:
        """T [classes, classes]: a row for each true class, and a column for each given label."""
        return read_written_transition(self.folder / "transition.csv")

    @cached_property
    def model(self) -> Any:
        """A plain timm model, in evaluation mode."""
        from ..engine.callers_process import borrowed_process
        from ..models.saving import open_model

        with borrowed_process():
            return open_model(self.folder / "model")

    @cached_property
    def _predictor(self) -> "Predictor":
        from .prediction import Predictor

        return Predictor(self.model, self.config["precision"], self.folder)

    def _pieces(self, images: Any, **options: Any) -> Iterator["Piece"]:
        samples = read_images(images, Config(**options), self._predictor.channels)
        return self._predictor.pieces(samples)

    def predict(
        self, images: Any, path_column: str | None = None, *, top_k: int = 1, image_root: Any = None
    ) -> pa.Table:
        """path, predicted, confidence and unfamiliar, a row per image and in order. An unreadable image has nulls.

        `images` is an image, or anything that `fastplm.train` takes as data, or a sequence of paths or images.
        With `top_k`, the next likeliest classes follow as predicted_2, confidence_2 and so on.
        """
        return pa.concat_tables(self.predict_in_pieces(images, path_column, top_k=top_k, image_root=image_root))

    def predict_in_pieces(
        self, images: Any, path_column: str | None = None, *, top_k: int = 1, image_root: Any = None
    ) -> Iterator[pa.Table]:
        """The rows of `predict`, as they are computed."""
        if not 1 <= top_k <= len(self.classes):
            raise InputError(f"--top-k must be from 1 to the model's {len(self.classes)} classes, not {top_k}.")
        names = pa.array(self.classes)
        for piece in self._pieces(images, path_column=path_column, image_root=image_root):
            yield piece.table(names, top_k)

    def probabilities(self, images: Any) -> np.ndarray:
        """[N, classes], in the order of `classes`. An unreadable image has NaN."""
        return np.concatenate([piece.probs for piece in self._pieces(images)])

    def embed(self, images: Any) -> np.ndarray:
        """The features that the model's last layer takes [N, D]. An unreadable image has NaN."""
        return np.concatenate([piece.features for piece in self._pieces(images)])

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """The same figures as `metrics["test"]`, on other labelled data.

        `options` are `path_column`, `label_column`, `split_column` and `image_root`.
        """
        from .scores import score

        samples = read_samples(data, Config(**options), known_classes=self.classes)
        number_of = {normalise_label(name): number for number, name in enumerate(self.classes)}
        labels = np.array([number_of.get(label, -1) for label in samples.labels])
        if (labels < 0).all():
            raise InputError(f"No class of that data, such as {samples.labels[0]!r}, is one of the model's.")
        pieces = [(piece.logits.argmax(1), piece.probs.max(1)) for piece in self._predictor.pieces(samples)]
        predicted, confidence = map(np.concatenate, zip(*pieces, strict=True))
        read = ~np.isnan(confidence)
        return score(labels[read], predicted[read], confidence[read], self.classes)

    def clean(self, out: str | Path, accept: float | None = None) -> dict[str, int]:
        """Write the data with the review's decisions, as a .csv or .parquet table or as class folders.

        With `accept`, suggestions that are at least so sure are taken too. Returns the count of each kind of change.
        """
        from .cleaning import list_changes, write_cleaned
        from .decisions import Decisions
        from .originals import read_images_table

        images = read_images_table(self.folder, self.config)
        if not len(images):
            raise InputError(f"{self.folder} is from release 0.2, and its data cannot be read again.")
        changes = list_changes(self.labels, images, self.issues, Decisions(self.folder, self.config).read(), accept)
        return dict(write_cleaned(Path(out).expanduser(), self.config, images, changes))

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
        suspects = (
            f"Suspect labels: {metrics['suspects']:,} of {metrics['images']:,} "
            f"(estimated noise {metrics['estimated_noise_rate']:.1%}), listed in {self.folder / 'labels.csv'}"
        )
        next_steps = [f"Report: {self.folder / REPORT}", f"Review: fastplm review {shlex.quote(str(self.folder))}"]
        return "\n".join([*describe_model(metrics), suspects, *describe_data(metrics), *caveats(metrics), *next_steps])

    def __repr__(self) -> str:
        return f"fastplm.load({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        """For notebooks."""
        return f"<pre>{html.escape(self.summary())}</pre>"


def load(folder: str | Path) -> Run:
    """Open the finished run in `folder`."""
    return Run(folder)
