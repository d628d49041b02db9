"""Whether a new image is like those that the model was trained on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ..audit.outliers import Typical
from ..audit.pixels import BLANK_CONTRAST, contrast_of


class Familiarity(NamedTuple):
    typical: Typical
    knows_blank: bool
    """Whether blank images make up a class."""

    def save(self, path: Path) -> None:
        tensors = {"directions": self.typical.directions.half(), "limit": self.typical.limit}
        tensors = {name: values.cpu().contiguous() for name, values in tensors.items()}
        path.write_bytes(safetensors.torch.save(tensors | {"knows_blank": torch.tensor(self.knows_blank)}))

    @classmethod
    def read(cls, path: Path, device: torch.device) -> "Familiarity | None":
        """A run of release 0.2 or before has none."""
        if not path.exists():
            return None
        stored = safetensors.torch.load_file(path)
        return cls(
            Typical(stored["directions"].float().to(device), stored["limit"].to(device)), bool(stored["knows_blank"])
        )

    def is_unfamiliar(self, features: Tensor, pixels: np.ndarray) -> np.ndarray:
        is_far = (self.typical.strangeness(features) > 1).cpu().numpy()
        return is_far if self.knows_blank else is_far | (contrast_of(pixels) < BLANK_CONTRAST)
