"""The methods by name, with what each needs and accepts. Their code is in `fastplm.methods`."""

from enum import Flag, auto
from typing import NamedTuple


class Trait(Flag):
    NONE = 0
    WHOLE_BATCH = auto()
    """Its loss couples a batch's images, so gradients cannot be accumulated."""
    PIXELS = auto()
    """It cannot train on stored features."""
    PARTS = auto()
    """It makes part labels, and a network for U."""
    JOINT_LOSS = auto()
    """Its classifier must explain the part labels too."""
    TRANSITION = auto()
    """A user's T can replace its estimate."""
    RATE = auto()
    """A user's noise rate can replace its estimate."""
    SQUARE = auto()
    """It forms a whole T for each image."""


class Anchors(NamedTuple):
    """How a method reads T, unless the user says otherwise."""

    per_class: int
    drop_outliers: bool


class Method(NamedTuple):
    function: str
    """From a `Job` to an `Outcome`, as `module:name`. The module may be relative to `fastplm.methods`."""
    summary: str
    source: str
    traits: Trait = Trait.NONE
    anchors: Anchors | None = None
    variants: tuple[str, ...] = ()
    shortcut: str | None = None
    """The function that takes the place of `function` under the fast schedule."""

    @property
    def adapts(self) -> bool:
        """Whether its shortcut goes in rounds, for which it needs a model of the noise."""
        return self.shortcut is not None and Trait.TRANSITION in self.traits


BATCH = Trait.WHOLE_BATCH
PIXELS = Trait.PIXELS
JOINT = Trait.PARTS | Trait.JOINT_LOSS
T = Trait.TRANSITION
RATE = Trait.RATE
SQUARE = Trait.SQUARE
TEN_ANCHORS = Anchors(10, drop_outliers=True)
ONE_ANCHOR = Anchors(1, drop_outliers=True)
TOP_ANCHOR = Anchors(1, drop_outliers=False)
PLM = "Zhao et al., CVPR 2024"

# fmt: off
METHODS = {
    "plm": Method(".plm:train", "Loss correction that must also explain part labels", PLM, JOINT | T, TEN_ANCHORS, shortcut=".plm:shortcut"),
    "plm-f": Method(".plm:train", "PLM, with T from one anchor a class", PLM, JOINT | T, TOP_ANCHOR),
    "plm-d": Method(".plm_d:train", "PLM, with T from Dual-T", PLM, JOINT | T, ONE_ANCHOR),
    "plm-r": Method(".plm_r:train", "PLM, with reweighting and a revised T", PLM, JOINT | T, TOP_ANCHOR, ("reweighted-ce",)),
    "plm-v": Method(".plm_v:train", "PLM, with T from VolMinNet", PLM, JOINT | T),
    "plm-forward": Method(".plm_forward:train", "Forward, with T from PLM's noisy posterior", PLM, Trait.PARTS, TEN_ANCHORS),
    "ce": Method(".ce:train", "Plain cross-entropy on the given labels", "the baseline", shortcut=".ce:shortcut"),
    "forward": Method(".forward:train", "Loss correction with a fixed T", "Patrini et al., CVPR 2017", T, TEN_ANCHORS, shortcut=".forward:shortcut"),
    "dual-t": Method(".dual_t:train", "Forward, with T as a product of two estimates", "Yao et al., NeurIPS 2020", T, ONE_ANCHOR),
    "t-revision": Method(".t_revision:train", "Reweighting, then a learned change to T", "Xia et al., NeurIPS 2019", T, ONE_ANCHOR),
    "volminnet": Method(".volminnet:train", "Learns the T of least volume", "Li et al., ICML 2021"),
    "decoupling": Method(".decoupling:train", "Two networks learn where they disagree", "Malach and Shalev-Shwartz, NeurIPS 2017", BATCH),
    "co-teaching": Method(".co_teaching:train", "Two networks swap their smallest losses", "Han et al., NeurIPS 2018", BATCH | RATE),
    "dmi": Method(".dmi:train", "A mutual information that T cannot change", "Xu et al., NeurIPS 2019", BATCH | SQUARE),
    "class2simi": Method(".class2simi:train", "Learns which pairs share a class", "Wu et al., ICML 2021", BATCH | T, ONE_ANCHOR),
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
    "ncr": Method(".ncr:train", "Predictions must be like their neighbours'", "Iscen et al., CVPR 2022", BATCH),
    "dropout": Method(".dropout:train", "Cross-entropy with dropout", "Srivastava et al., JMLR 2014"),
    "plm-dividemix": Method(".plm_dividemix:train", "DivideMix, plus the joint loss", PLM, JOINT | BATCH | RATE),
    "plm-ctrr": Method(".plm_ctrr:train", "CTRR, with the joint loss", PLM, JOINT | BATCH | PIXELS | RATE),
    "plm-bltm": Method(".plm_bltm:train", "PLM, with each image's T from BLTM", PLM, JOINT | SQUARE),
    "plm-causalnl": Method(".plm_causalnl:train", "CausalNL, with the joint loss", PLM, JOINT | BATCH | PIXELS | RATE, variants=("co-teaching",)),
}
# fmt: on
