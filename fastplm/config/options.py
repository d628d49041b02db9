"""Every setting of a run. The command line, the Python interface and config.json all come from this class."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError, check_choice
from ..loaders.choices import LOADER_CHOICES, STORAGE_CHOICES
from .methods import METHODS, Trait
from .schedules import SCHEDULES, Schedule

CHOICES: dict[str, Collection[str]] = {
    "method": METHODS,
    "crops": ["uniform", "random", "emphasized"],
    "u_form": ["auto", "full", "factored"],
    "schedule": SCHEDULES,
    "loader": LOADER_CHOICES,
    "storage": STORAGE_CHOICES,
    "precision": ["auto", "fp32", "bf16", "fp16"],
}
NOISE_KINDS = ("sym", "pair", "idn", "idn-class")
MAX_IMAGE_SIZE = 2048
MAX_SQUARE_CLASSES = 500  # where a value for each pair of classes is formed for each image
WHOLE_RANGES = {
    "image_size": (8, MAX_IMAGE_SIZE),
    "epochs": (1, math.inf),
    "batch_size": (2, math.inf),
    "accumulate": (1, math.inf),
    "pad": (0, MAX_IMAGE_SIZE),
    "part_size": (1, MAX_IMAGE_SIZE),
    "anchors": (1, math.inf),
    "seed": (0, 2**32 - 1),
}
RANGES = {
    "lr": (1e-12, 1e3),
    "weight_decay": (0, 1e3),
    "crop_ratio": (0.25, 1),
    "part_ratio": (0.01, 1),
    "part_weight": (0, 1e3),
    "noise_rate": (0, 0.99),
    "checkpoint_seconds": (0, math.inf),
}


def flag(name: str) -> str:
    """A field's name on the command line."""
    return f"--{name.replace('_', '-')}"


def option(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Config:
    """`None` leaves the choice to `fastplm.config.defaults`."""

    method: str = option("plm", "How to train; `fastplm methods` lists them.")
    schedule: str = option("fast", "paper: the published stages. fast: their accuracy, much sooner.")
    model: str | None = option(None, "Any timm name, or lenet5, resnet18_cifar, resnet34_cifar.")
    pretrained: bool | None = option(None, "Start from pretrained weights.")
    freeze: bool | None = option(None, "Train only heads, or the whole network; by default it adapts where that pays.")
    image_size: int | None = option(None, "Side of the model's input, in pixels.")
    epochs: int | None = option(None, "Epochs per stage.")
    batch_size: int | None = option(None, "Images per update, over all processes.")
    accumulate: int = option(1, "Split each batch into this many passes, to save memory.")
    lr: float | None = option(None, "Peak learning rate.")
    weight_decay: float | None = option(None, "Weight decay.")
    seed: int = option(0, "Seeds weights, order, augmentation, the held-out split and --noise.")
    noise: str | None = option(None, "Corrupt the training labels, for experiments: sym:0.2, pair:0.45, idn:0.3.")
    flip: bool = option(True, "Mirror training images at random.")
    pad: int | None = option(None, "Black pixels around an image before the random crop.")
    crop_ratio: float | None = option(None, "Share of an image's side that the model sees.")
    crops: str = option("uniform", "Where parts are cut: uniform, random or emphasized.")
    part_ratio: float = option(0.8, "Side of a part, as a share of the model's input.")
    part_size: int | None = option(None, "Side of a part in pixels, in place of --part-ratio.")
    part_weight: float = option(1.0, "Weight of the part labels in the classifier's joint loss.")
    u_form: str = option("auto", "The U network's outputs: full, factored, or auto to go by the number of classes.")
    anchors: int | None = option(None, "Images per class that T is read from.")
    anchor_filter: bool | None = option(None, "Drop the most confident 3% before choosing anchors.")
    transition: Path | None = option(None, "Your own T, as a table or .npy file, in place of the estimate.")
    noise_rate: float | None = option(None, "The share of wrong labels, if you know it, in place of the estimate.")
    variant: str | None = option(None, "Another form of the method; `fastplm methods` lists them.")
    balanced: bool = option(False, "Draw equally many images from each class in every epoch.")
    loader: str = option("auto", f"One of {', '.join(LOADER_CHOICES)}.")
    storage: str = option("auto", f"How the pack holds images: {', '.join(STORAGE_CHOICES)}.")
    cache_dir: Path | None = option(None, "Where packs go; by default the platform's cache folder.")
    reuse_dir: Path | None = option(None, "Keep stages that methods share here, and reuse them in other runs.")
    checkpoint_seconds: float = option(120.0, "The longest time between two checkpoints within an epoch.")
    precision: str = option("auto", "auto, fp32, bf16 or fp16.")
    compile: bool | None = option(None, "Use torch.compile; by default where it pays back.")
    path_column: str | None = option(None, "The table's column of image paths.")
    label_column: str | None = option(None, "The table's column of labels.")
    split_column: str | None = option(None, "The table's column that says train, val or test; '' for none.")
    image_root: Path | None = option(None, "The folder that the table's paths or ids start from.")
    combined_labels: bool = option(False, "Take a cell with several labels, such as cat|dog, as one class.")
    corrections: Path | None = option(None, "A review's decisions, to apply to DATA.")
    annotator_column: str | None = option(None, "The table's column that names who gave each label.")
    group_column: str | None = option(None, "The table's column that names images which belong together.")
    log_with: str | None = option(None, "An Accelerate tracker, such as tensorboard.")

    # Set by recipes only.
    milestones: tuple[float, ...] = ()
    """Paper schedule: shares of a stage after which the rate falls by `milestone_factor`. Cosine if empty."""
    milestone_factor: float = 0.1

    def __post_init__(self) -> None:
        for name, known in CHOICES.items():
            check_choice(name, getattr(self, name), known)
        for name, (low, high) in {**WHOLE_RANGES, **RANGES}.items():
            _check_range(name, getattr(self, name), low, high, whole=name in WHOLE_RANGES)
        if self.noise is not None:
            parse_noise(self.noise)
        if self.freeze and self.pretrained is False:
            raise InputError("--freeze with --no-pretrained would train a head on random features. Drop one of them.")
        if self.accumulate > 1 and Trait.WHOLE_BATCH in self.traits:
            raise InputError(f"{self.method} needs a whole batch at once. Lower --batch-size instead of --accumulate.")
        if self.variant is not None:
            check_choice(f"variant of {self.method}", self.variant, METHODS[self.method].variants or ["(it has none)"])

    @property
    def traits(self) -> Trait:
        return METHODS[self.method].traits

    @property
    def rules(self) -> Schedule:
        """Those of the schedule."""
        return SCHEDULES[self.schedule]

    @property
    def takes_shortcut(self) -> bool:
        """Whether the method's own fast form runs, in place of its published stages."""
        return self.rules.takes_shortcuts and METHODS[self.method].shortcut is not None

    @property
    def can_store_features(self) -> bool:
        """Whether a frozen backbone would need to see each image only once."""
        return self.rules.takes_shortcuts and Trait.PIXELS not in self.traits


def _check_range(name: str, value: Any, low: float, high: float, whole: bool) -> None:
    if value is None or (isinstance(value, int if whole else int | float) and low <= value <= high):
        return
    kind = "a whole number" if whole else "a number"
    bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    raise InputError(f"{flag(name)} must be {kind} {bounds}, not {value!r}.")


def parse_noise(text: str) -> tuple[str, float]:
    kind, _, number = text.partition(":")
    check_choice("noise kind", kind, NOISE_KINDS)
    try:
        rate = float(number)
    except ValueError:
        rate = math.nan
    if not 0 <= rate < 1:
        raise InputError(f"--noise needs a rate from 0 to below 1, as in {kind}:0.2, not {text!r}.")
    return kind, rate
