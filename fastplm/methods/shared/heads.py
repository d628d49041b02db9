"""Any method on a frozen backbone: the images pass through it once, and the method trains heads on their features."""

import copy
from collections.abc import Callable

from ...config.methods import Trait
from ...job import Job, Outcome
from ...models.heads import Standardiser
from ...models.network import Network
from .survey import survey


def train_heads(job: Job, method: Callable[[Job], Outcome]) -> Outcome:
    found = survey(job, with_parts=Trait.PARTS in job.settings.traits)
    job = found.prepare(job)
    backbone = found.network
    features = found.features
    held_features = job.scan(backbone.features, job.held_images, "held-out features") if job.trusted else None
    standardise = Standardiser(features)
    heads = job.on_features(features, standardise, held_features, found.part_labels)

    def on_backbone(head: Network) -> Network:
        network = copy.deepcopy(backbone)
        network.set_head(*standardise.to_plain(*head.linear_head()))
        return network

    outcome = method(heads)
    return outcome._replace(
        network=on_backbone(outcome.network),
        partner=outcome.partner and on_backbone(outcome.partner),
        labeler=outcome.labeler and on_backbone(outcome.labeler),
        estimate=found.estimate,
        findings=found.findings(job.held_indices),
    )
