"""Write a method's outcome to the run folder."""

from pathlib import Path

from ..audit.verdicts import Audit
from ..config.settings import Settings
from ..data.splits import Data
from ..models.network import Network
from ..models.saving import save_model, save_ranges
from ..sources.spreadsheet import write_csv
from .folder import MAPS
from .map_figure import Maps
from .tables import write_table, write_transition


def write_results(folder: Path, settings: Settings, network: Network, data: Data, audit: Audit, maps: Maps) -> None:
    maps.save(folder / MAPS)
    save_model(network.model, folder / "model", data.classes, settings.image_size, settings.stored_side)
    save_ranges(folder / "model", data.train.loader.pack.ranges)
    labels = audit.table(data.train.paths, data.train.labels, data.classes)
    write_table(folder / "labels.csv", labels)
    write_table(folder / "labels.parquet", labels)
    write_csv(folder / "skipped.csv", ["path", "reason"], data.skipped)
    write_transition(folder / "transition.csv", audit.transition, data.classes)
