"""Write a method's outcome to the run folder."""

from pathlib import Path

import pyarrow as pa

from ..config.settings import Settings
from ..data.splits import Data
from ..loaders.depth import save_ranges
from ..models.network import Network
from ..models.saving import save_model
from ..sources.corrections import Corrections, write_corrections
from ..sources.spreadsheet import write_csv
from .evaluation import Evaluation
from .folder import CORRECTIONS, FAMILIAR, IMAGES, MAPS
from .map_figure import Maps
from .originals import list_images
from .tables import write_table, write_transition


def write_results(
    folder: Path, origin: str | None, settings: Settings, network: Network, data: Data, found: Evaluation, maps: Maps
) -> tuple[pa.Table, pa.Table]:
    """Returns the tables of labels and of images."""
    maps.save(folder / MAPS)
    found.familiarity.save(folder / FAMILIAR)
    save_model(network.model, folder / "model", data.classes, settings.image_size, settings.stored_side)
    save_ranges(folder / "model", data.train.loader.pack.ranges)
    labels = found.audit.table(data.train.paths, data.train.labels, data.classes)
    for name, table in (("labels", labels), ("issues", found.issues)):
        write_table(folder / f"{name}.csv", table)
        write_table(folder / f"{name}.parquet", table)
    images = list_images(data, found.audit)
    write_table(folder / IMAGES, images)
    write_csv(folder / "skipped.csv", ["path", "reason"], data.skipped)
    write_transition(folder / "transition.csv", found.audit.transition, data.classes)
    if data.decisions:
        corrections = Corrections(data.decisions, Path(origin) if origin else None, folder.absolute())
        write_corrections(folder / CORRECTIONS, corrections)
    return labels, images
