"""Everything that `--schedule` decides. No other code asks for a schedule's name."""

from typing import NamedTuple


class Schedule(NamedTuple):
    pretrained_model: str
    """The backbone, unless the user names one."""
    adaptive: bool
    """AdamW with a warm-up, and settings that follow the data. Otherwise SGD with momentum, as published."""
    scores_by_likelihood: bool
    """Epochs are chosen by held-out likelihood, which is steadier than the published accuracy."""
    takes_shortcuts: bool
    """A frozen backbone sees each image once, and a method that has a `shortcut` runs that in place of its stages."""


SCHEDULES = {
    "paper": Schedule("resnet50.tv_in1k", adaptive=False, scores_by_likelihood=False, takes_shortcuts=False),
    "fast": Schedule(
        "vit_small_patch14_dinov2.lvd142m", adaptive=True, scores_by_likelihood=True, takes_shortcuts=True
    ),
}
