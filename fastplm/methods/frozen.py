"""Any method on a frozen backbone: the images pass through it once, and the method trains heads on their features."""

import copy
from collections.abc import Callable

from torch import Tensor, nn

from ..feed import FeatureFeed
from ..job import Job, Outcome
from ..network import Network
from . import Trait
from .features import Standardiser, embed
from .stages import judge_labels


class Head(nn.Module):
    """As much of a timm model as a `Network` needs, with features for its input."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.fc = nn.Linear(width, classes)

    def get_classifier(self) -> nn.Linear:
        return self.fc

    def reset_classifier(self, classes: int) -> None:
        self.fc = nn.Linear(self.fc.in_features, classes)

    def forward_features(self, features: Tensor) -> Tensor:
        return features

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.fc(features)


def train_heads(job: Job, method: Callable[[Job], Outcome]) -> Outcome:
    backbone = job.network()
    features, job.part_labels = embed(job, backbone, with_parts=Trait.PARTS in job.settings.traits)
    standard = Standardiser(features)
    heads = copy.copy(job)
    heads.images = heads.augmented = heads.held_images = FeatureFeed(features, job.labels, standard)
    if job.trusted:
        held = job.scan(backbone.features, job.held_images, "held-out features")
        heads.held_images = FeatureFeed(held, job.held_images.labels, standard)
    heads.network = lambda: Network(Head(backbone.width, job.classes).to(job.device))  # type: ignore[method-assign]

    def on_backbone(head: Network) -> Network:
        network = copy.deepcopy(backbone)
        network.set_head(*standard.to_plain(*head.linear_head()))
        return network

    outcome = method(heads)
    verdict = outcome.verdict or judge_labels(heads, outcome.network, outcome.transition)
    job.labeler = heads.labeler and on_backbone(heads.labeler)
    return Outcome(on_backbone(outcome.network), outcome.transition, verdict)
