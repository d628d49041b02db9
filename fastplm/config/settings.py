"""A config with nothing left open."""

from dataclasses import dataclass

from .options import Config


@dataclass(frozen=True)
class Settings(Config):
    model: str = ""
    pretrained: bool = False
    freeze: bool = False
    adapt: bool = False
    """Whether a backbone that is frozen at first is then adapted, where that pays."""
    image_size: int = 224
    epochs: int = 1
    batch_size: int = 2
    lr: float = 1
    weight_decay: float = 0
    pad: int = 0
    crop_ratio: float = 1
    compile: bool = False
    anchors: int = 1
    anchor_filter: bool = True
    halves_epochs: int | None = None
    halves_lr: float | None = None
    """Without pretrained weights: for the two networks that judge the labels, each trained on half of the images."""

    @property
    def stored_side(self) -> int:
        """The side of an image in the pack, before it is cropped."""
        return round(self.image_size / self.crop_ratio)

    @property
    def part_side(self) -> int:
        return self.part_size or max(1, int(self.part_ratio * self.image_size))

    @property
    def on_features(self) -> bool:
        """Whether each image passes through the backbone only once."""
        return self.freeze and self.can_store_features
