"""The methods by name. A method is a function from a `Job` to an `Outcome`."""

from collections.abc import Callable
from enum import Flag, auto
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ..job import Job, Outcome


class Trait(Flag):
    NONE = 0
    WHOLE_BATCH = auto()
    """Its loss couples a batch's images, so gradients cannot be accumulated."""
    PIXELS = auto()
    """It cannot train on stored features."""
    PARTS = auto()
    TRANSITION = auto()
    """A user's T can replace its estimate."""
    RATE = auto()
    """A user's noise rate can replace its estimate."""
    SQUARE = auto()
    """It forms a whole T for each image."""
    SHORTCUT = auto()
    """It has a fast schedule of its own."""


class Method(NamedTuple):
    function: str
    """`module:name`; the module may be relative to this package."""
    summary: str
    source: str
    traits: Trait = Trait.NONE
    anchors: tuple[int, bool] = (1, True)
    """Anchors per class, and whether outliers are dropped first, unless the user says otherwise."""
    variants: tuple[str, ...] = ()

    def load(self) -> Callable[["Job"], "Outcome"]:
        module, name = self.function.split(":")
        return getattr(import_module(module, __name__), name)


BATCH, PIXELS, PARTS, T = Trait.WHOLE_BATCH, Trait.PIXELS, Trait.PARTS, Trait.TRANSITION
RATE, SQUARE, SHORTCUT = Trait.RATE, Trait.SQUARE, Trait.SHORTCUT
PLM = "Zhao et al., CVPR 2024"
# fmt: off
METHODS = {
    "plm": Method(".plm:train", "Loss correction that must also explain part labels", PLM, PARTS | T | SHORTCUT, (10, True)),
    "plm-f": Method(".plm:with_anchors", "PLM, with T from one anchor a class", PLM, PARTS | T, (1, False)),
    "plm-d": Method(".plm:with_dual_t", "PLM, with T from Dual-T", PLM, PARTS | T),
    "plm-r": Method(".plm:with_revision", "PLM, with reweighting and a revised T", PLM, PARTS | T, (1, False), ("reweighted-ce",)),
    "plm-v": Method(".plm:with_volminnet", "PLM, with T from VolMinNet", PLM, PARTS | T),
    "plm-forward": Method(".plm:forward", "Forward, with T from PLM's noisy posterior", PLM, PARTS, (10, True)),
    "ce": Method(".ce:train", "Plain cross-entropy on the given labels", "the baseline", SHORTCUT),
    "forward": Method(".forward:train", "Loss correction with a fixed T", "Patrini et al., CVPR 2017", T | SHORTCUT, (10, True)),
    "dual-t": Method(".forward:dual_t", "Forward, with T as a product of two estimates", "Yao et al., NeurIPS 2020", T),
    "t-revision": Method(".t_revision:train", "Reweighting, then a learned change to T", "Xia et al., NeurIPS 2019", T),
    "volminnet": Method(".volminnet:train", "Learns the T of least volume", "Li et al., ICML 2021"),
    "decoupling": Method(".decoupling:train", "Two networks learn where they disagree", "Malach and Shalev-Shwartz, NeurIPS 2017", BATCH),
    "co-teaching": Method(".co_teaching:train", "Two networks swap their smallest losses", "Han et al., NeurIPS 2018", BATCH | RATE),
    "dmi": Method(".dmi:train", "A mutual information that T cannot change", "Xu et al., NeurIPS 2019", BATCH | SQUARE),
    "class2simi": Method(".class2simi:train", "Learns which pairs share a class", "Wu et al., ICML 2021", BATCH | T),
    "ptd": Method(".ptd:train", "Each image's T mixes those of its parts", "Xia et al., NeurIPS 2020", SQUARE),
    "bltm": Method(".bltm:train", "A network predicts each image's T", "Yang et al., ICML 2022", SQUARE),
    "meidtm": Method(".meidtm:train", "Similar images get a similar T", "Cheng et al., CVPR 2022", BATCH | SQUARE),
    "dividemix": Method(".dividemix:train", "Semi-supervised, with doubtful labels removed", "Li et al., ICLR 2020", BATCH | RATE),
    "ctrr": Method(".ctrr:train", "Contrastive regularisation", "Yi et al., CVPR 2022", BATCH | PIXELS | RATE),
    "causalnl": Method(".causalnl:train", "Co-teaching, with a model of image and label", "Yao et al., NeurIPS 2021", BATCH | PIXELS | RATE),
    "instancegm": Method(".instancegm:train", "DivideMix, with a model of image and label", "Garg et al., WACV 2023", BATCH | PIXELS | RATE),
    "selfie": Method(".selfie:train", "Repairs labels that are predicted steadily", "Song et al., ICML 2019", BATCH | RATE),
    "plc": Method(".plc:train", "Corrects labels under a rising threshold", "Zhang et al., ICLR 2021"),
    "nested": Method(".nested:train", "Dropout that orders the features", "Chen et al., CVPR Workshops 2021", BATCH | RATE, variants=("co-teaching",)),
    "dropout": Method(".dropout:train", "Cross-entropy with dropout", "Srivastava et al., JMLR 2014"),
    "plm-dividemix": Method(".combinations:with_dividemix", "DivideMix, plus the joint loss", PLM, PARTS | BATCH | RATE),
    "plm-ctrr": Method(".combinations:with_ctrr", "CTRR, with the joint loss", PLM, PARTS | BATCH | PIXELS | RATE),
    "plm-bltm": Method(".combinations:with_bltm", "PLM, with each image's T from BLTM", PLM, PARTS | SQUARE),
    "plm-causalnl": Method(".combinations:with_causalnl", "CausalNL, with the joint loss", PLM, PARTS | BATCH | PIXELS | RATE, variants=("co-teaching",)),
}
# fmt: on
