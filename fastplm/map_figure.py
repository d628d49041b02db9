"""The paper's four-row figure for a run's most suspect images. A run keeps its numbers; drawing needs no data."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import safetensors.numpy
from PIL import Image

from .loaders.errors import InputError

if TYPE_CHECKING:
    from .job import Job
    from .network import Network

COLUMNS, MAX_SIDE, CROP_SHARE = 8, 112, 0.6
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


def compute_maps(job: "Job", network: "Network", indices: np.ndarray) -> Maps:
    import torch
    import torch.nn.functional as F

    from .activation_maps import activation_map
    from .augmentation import Pixels
    from .loaders.geometry import five_corners

    images, labels, _ = next(job.images.batches(indices, len(indices)))
    labeler, size = (job.labeler or network).eval(), images.shape[2]
    labeler.compile_mode = network.compile_mode = None
    hot, first = activation_map(labeler, images, labels)

    part = max(1, int(CROP_SHARE * size))
    squares = [np.s_[..., top : top + part, left : left + part] for top, left in five_corners(size, part).tolist()]
    coldest = torch.stack([hot.relu()[square].sum((1, 2)) for square in squares]).argmin(0).tolist()
    crops = torch.stack([image[squares[choice]] for image, choice in zip(images, coldest, strict=True)])
    crops = F.interpolate(crops, size, mode="bilinear")
    (crop_heat, second), (final_heat, third) = activation_map(labeler, crops), activation_map(network, images)

    def as_bytes(values: torch.Tensor) -> np.ndarray:
        small = F.adaptive_avg_pool2d(values.flatten(0, 1).cpu(), min(size, MAX_SIDE)).unflatten(0, (4, -1))
        return np.ascontiguousarray((255 * small).round().byte().movedim(2, 4).numpy())

    heat = torch.stack([torch.zeros_like(hot), hot, crop_heat, final_heat])[:, :, None]
    heat = heat - heat.amin((3, 4), keepdim=True)
    pixels = Pixels(job.settings.model).to(job.device).from_input(torch.stack([images, images, crops, images]))
    return Maps(
        as_bytes(pixels),
        as_bytes(heat / heat.amax((3, 4), keepdim=True).clamp_min(1e-12))[..., 0],
        torch.stack([labels, first, second, third]).cpu().numpy(),
        np.array([job.labeler is not None]),
    )


def draw_maps(stored: Path, classes: list[str], out: Path) -> None:
    from matplotlib.figure import Figure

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
    figure.savefig(out)
