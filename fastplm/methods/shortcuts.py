"""The fast schedule. One network passes through every stage, and all but the last work on its features."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..feed import FeatureFeed
from ..job import Job, Outcome
from ..loaders import Batch
from ..losses import forward_loss, noisy_log_probs
from ..network import Network
from ..optimizers import fast_plan
from ..out_of_sample import Estimate, estimate_noise
from ..stage import PerImage
from ..u_table import UTable
from .features import Standardiser, embed, linear_labeler
from .stages import cross_entropy, held_out_score, judge_labels, train_plainly

LABELER_SHARE = 1 / 3
"""Of the classifier's epochs, for a network that starts from scratch."""
GUIDED_SHARE = 0.5
"""Of fine-tuning, over which the estimate's targets give way to the forward loss. That loss has no gradient for a class
whose probability has fallen to zero, so a fresh head left to it can lose a whole class to a look-alike."""
PRIOR_VARIANCE = 128
"""Of a logit, under the Gaussian prior on a frozen backbone's head."""
U_STEPS, U_BATCH, U_RATE = 100, 512, 0.003


def fit_frozen_plainly(job: Job) -> Outcome:
    network = job.network()
    features, _ = embed(job, network, with_parts=False)
    fit_head(job, network, features, cross_entropy)
    on_features = copy.copy(job)
    on_features.images = FeatureFeed(features, job.labels)
    return Outcome(network, verdict=judge_labels(on_features, network.classify, None))


def fit_corrected(job: Job, with_parts: bool) -> Outcome:
    settings = job.settings
    scratch_epochs = math.ceil(LABELER_SHARE * settings.epochs)
    network = job.network() if settings.pretrained else train_plainly(job, "labeler", scratch_epochs)
    features, job.part_labels = embed(job, network, with_parts)
    with job.timed("transition"):
        job.labeler = linear_labeler(job, network, features) if settings.pretrained else copy.deepcopy(network)
        estimate = estimate_noise(
            features, job.labels, job.classes, job.given_transition, linear=not settings.pretrained
        )
    explain_parts = None if job.part_labels is None else fit_u(job, features, estimate, job.part_labels)

    def target_loss(logits: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(logits, estimate.targets.dense(batch.indices), reduction="none")

    def corrected_loss(logits: Tensor, batch: Batch) -> Tensor:
        losses = forward_loss(logits, estimate.transition, batch.labels)
        guidance = 1 - job.position.epochs / (GUIDED_SHARE * settings.epochs)
        return losses.lerp(target_loss(logits, batch), guidance) if settings.pretrained and guidance > 0 else losses

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        losses = (target_loss if settings.freeze else corrected_loss)(logits, batch)
        if explain_parts is None:
            return losses
        return losses + settings.part_weight * explain_parts(noisy_log_probs(logits, estimate.transition).exp(), batch)

    # Fine-tuning pretrained weights measured better from a fresh head than from the ridge solution.
    if settings.freeze or not settings.pretrained:
        network.set_head(estimate.weight, estimate.bias)
    if settings.freeze:
        fit_head(job, network, features, loss)
    else:
        fit_network(job, network, loss, estimate.transition)
    # Pretrained features have never seen a label, so their estimate cannot have memorised one.
    return Outcome(network, estimate.transition, estimate.verdict if settings.pretrained else None)


def fit_u(job: Job, features: Tensor, estimate: Estimate, part_labels: Tensor) -> PerImage:
    """Fit U on the features. Returns the part loss as a function of q and the batch."""
    with job.timed("u_network"):
        standard, table = Standardiser(features), UTable(job.labels, part_labels, job.classes)
        offsets = nn.Linear(features.shape[1], job.classes, bias=False, device=job.device)
        nn.init.zeros_(offsets.weight)

        def loss(outputs: Tensor, batch: Batch) -> Tensor:
            noisy_probs = estimate.probs.times(estimate.transition, batch.indices)
            return table.loss(outputs, noisy_probs, part_labels[batch.indices])

        epochs = math.ceil(U_STEPS / max(len(features) // U_BATCH, 1))
        plan = fast_plan([*table.parameters(), *offsets.parameters()], U_RATE, 0.1, epochs, U_BATCH)
        job.fit("u_network", offsets, loss, plan, features=FeatureFeed(features, job.labels, standard), extras=[table])
    nn.ModuleList([table, offsets]).requires_grad_(False)
    return lambda q, batch: table.loss(offsets(standard(features[batch.indices])), q, part_labels[batch.indices])


def fit_head(job: Job, network: Network, features: Tensor, loss: PerImage) -> None:
    """Go on training the network's head, on features."""
    standard, head = Standardiser(features), nn.Linear(features.shape[1], job.classes, device=job.device)
    head.load_state_dict(dict(zip(("weight", "bias"), standard.to_standard(*network.linear_head()), strict=True)))
    penalty = features.shape[1] / (2 * PRIOR_VARIANCE * len(features))

    def penalised(logits: Tensor, batch: Batch) -> Tensor:
        return loss(logits, batch) + penalty * head.weight.square().sum()

    job.fit(
        "classifier", head, penalised, job.plan(head.parameters()), features=FeatureFeed(features, job.labels, standard)
    )
    with torch.no_grad():
        network.set_head(*standard.to_plain(head.weight, head.bias))


def fit_network(job: Job, network: Network, loss: PerImage, transition: Tensor) -> None:
    job.fit("classifier", network, loss, job.plan(network.parameters()), held_out_score(job, network, transition))
