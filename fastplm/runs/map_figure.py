"""The paper's four-row figure for a run's most suspect images. A run keeps its numbers; drawing needs no data."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from PIL import Image

from ..errors import InputError
from .outputs import MARK, check_marked

COLUMNS = 8  # images
ROWS = (
    "Given label",
    "Labeler, looking for\nthe given label",
    "Labeler, on a crop\nwithout the hot region",
    "Final model",
)


class Maps(NamedTuple):
    pixels: np.ndarray
    """uint8 [4, N, S, S, C]: what each row shows."""
    heat: np.ndarray
    """uint8 [4, N, S, S]."""
    classes: np.ndarray
    """[4, N]: the given label, and then each row's prediction."""
    has_labeler: np.ndarray
    """[1]. A method without a labeler shows its final model in every row."""

    @property
    def titles(self) -> list[str]:
        return [title if self.has_labeler[0] else title.replace("Labeler", "Final model") for title in ROWS]

    def picture(self, row: int, column: int) -> np.ndarray:
        """uint8 [S, S, 3], with cold places dimmed and hot ones red to yellow."""
        pixels = np.broadcast_to(self.pixels[row, column], (*self.heat.shape[2:], 3))
        if row == 0:
            return np.ascontiguousarray(pixels)
        heat = self.heat[row, column, ..., None] / 255
        return (0.5 * pixels + 127 * np.clip(3 * heat - [0.5, 1.8, 3], 0, 1)).astype(np.uint8)

    def save(self, path: Path) -> None:
        path.write_bytes(safetensors.numpy.save(self._asdict()))


def draw_maps(stored: Path, classes: list[str], out: Path) -> None:
    from matplotlib.figure import Figure

    check_marked(out)
    if not stored.exists():
        raise InputError(f"{stored.parent} is from fastplm 0.1, which kept no labeler for the maps. Train it again.")
    maps = Maps(**safetensors.numpy.load_file(stored))
    count = maps.classes.shape[1]
    figure = Figure((1.5 * count + 0.6, 6.8), dpi=120, layout="constrained")
    for (row, column), axes in np.ndenumerate(figure.subplots(4, count, squeeze=False)):
        axes.imshow(Image.fromarray(maps.picture(row, column)))
        axes.set_title(classes[maps.classes[row, column]][:24], fontsize=9, parse_math=False)
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(maps.titles[row] if column == 0 else "", fontsize=9)
    out.parent.mkdir(parents=True, exist_ok=True)
    can_be_marked = out.suffix.lower() in (".png", ".pdf", ".svg")
    figure.savefig(out, metadata={"Creator": MARK} if can_be_marked else None)
