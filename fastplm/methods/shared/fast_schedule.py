"""The fast schedule of `plm` and `forward`. One network passes through every stage.

There is a form for each kind of network. All three estimate the noise from features, and differ in where those come
from and in what the classifier then learns.
"""

import copy
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...engine.optimizers import fast_plan
from ...engine.stage import PerImage
from ...job import Job, Outcome
from ...loaders import Batch
from ...losses import forward_loss, joint_loss, noisy_log_probs, part_loss
from ...models.heads import Standardiser
from ...models.network import Network
from ...out_of_sample import Estimate, estimate_noise
from ..stages import held_out_score, train_plainly
from .features import embed, embed_with_parts, linear_labeler
from .u_table import UTable

LABELER_SHARE = 1 / 3
"""Of the classifier's epochs, for a network that starts from scratch."""
GUIDED_SHARE = 0.5
"""Of fine-tuning, over which the estimate's targets give way to the forward loss. That loss has no gradient for a class
whose probability has fallen to zero, so a fresh head left to it can lose a whole class to a look-alike."""
PRIOR_VARIANCE = 128
"""Of a logit, under the Gaussian prior on a frozen backbone's head."""
U_STEPS = 100
U_BATCH_SIZE = 512
U_RATE = 0.003
U_WEIGHT_DECAY = 0.1


class Survey(NamedTuple):
    """What one pass over the images has shown."""

    features: Tensor
    part_labels: Tensor | None
    estimate: Estimate


def train_fast(job: Job, with_parts: bool) -> Outcome:
    if job.settings.freeze:
        return train_frozen(job, with_parts)
    if job.settings.pretrained:
        return fine_tune(job, with_parts)
    return train_from_scratch(job, with_parts)


def train_frozen(job: Job, with_parts: bool) -> Outcome:
    """A linear head learns the estimate's targets from stored features."""
    network = job.network()
    found = survey(job, network, with_parts)
    estimate = found.estimate
    labeler = linear_labeler(job, network, found.features)

    def label_loss(logits: Tensor, batch: Batch) -> Tensor:
        return target_loss(logits, estimate, batch)

    loss = with_part_term(job, found, label_loss)
    network.set_head(estimate.weight, estimate.bias)
    fit_head(job, network, found.features, loss)
    return Outcome(network, estimate.transition, estimate.verdict, labeler=labeler, part_labels=found.part_labels)


def fine_tune(job: Job, with_parts: bool) -> Outcome:
    """The whole network learns from a fresh head, which measured better than starting from the estimate's."""
    network = job.network()
    found = survey(job, network, with_parts)
    estimate = found.estimate
    labeler = linear_labeler(job, network, found.features)

    def label_loss(logits: Tensor, batch: Batch) -> Tensor:
        corrected = forward_loss(logits, estimate.transition, batch.labels)
        guidance = 1 - job.position.epochs / (GUIDED_SHARE * job.settings.epochs)
        if guidance <= 0:
            return corrected
        return corrected.lerp(target_loss(logits, estimate, batch), guidance)

    fit_network(job, network, with_part_term(job, found, label_loss), estimate.transition)
    return Outcome(network, estimate.transition, estimate.verdict, labeler=labeler, part_labels=found.part_labels)


def train_from_scratch(job: Job, with_parts: bool) -> Outcome:
    """A short spell of cross-entropy makes the features. The same network then goes on under the forward loss."""
    network = train_plainly(job, "labeler", math.ceil(LABELER_SHARE * job.settings.epochs))
    labeler = copy.deepcopy(network)
    found = survey(job, network, with_parts)
    estimate = found.estimate

    def label_loss(logits: Tensor, batch: Batch) -> Tensor:
        return forward_loss(logits, estimate.transition, batch.labels)

    loss = with_part_term(job, found, label_loss)
    network.set_head(estimate.weight, estimate.bias)
    fit_network(job, network, loss, estimate.transition)
    # These features have seen the labels, so the finished classifier judges them better than the estimate does.
    return Outcome(network, estimate.transition, labeler=labeler, part_labels=found.part_labels)


def survey(job: Job, network: Network, with_parts: bool) -> Survey:
    if with_parts:
        features, part_labels = embed_with_parts(job, network)
    else:
        features = embed(job, network)
        part_labels = None
    with job.timed("transition"):
        linear = not job.settings.pretrained
        estimate = estimate_noise(features, job.labels, job.classes, job.given_transition, linear)
    return Survey(features, part_labels, estimate)


def target_loss(logits: Tensor, estimate: Estimate, batch: Batch) -> Tensor:
    return F.cross_entropy(logits, estimate.targets.dense(batch.indices), reduction="none")


def with_part_term(job: Job, found: Survey, label_loss: PerImage) -> PerImage:
    """Fit U, and make `label_loss` the first term of the joint loss. Without part labels it stays as it is."""
    features, part_labels, estimate = found
    if part_labels is None:
        return label_loss
    standardise = Standardiser(features)
    table, offsets = fit_u(job.on_features(features, standardise), estimate, part_labels)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        log_q = noisy_log_probs(logits, estimate.transition)
        u, u_rows = table(offsets(standardise(features[batch.indices])), log_q)
        losses = joint_loss(
            log_q,
            u,
            batch.labels,
            part_labels[batch.indices],
            part_weight=job.settings.part_weight,
            label_loss=label_loss(logits, batch),
            u_rows=u_rows,
        )
        return 2 * losses  # so that the label's term weighs as much as it does without parts

    return loss


def fit_u(heads: Job, estimate: Estimate, part_labels: Tensor) -> tuple[UTable, nn.Linear]:
    """The factored U, with offsets that are linear in the standardised features."""
    with heads.timed("u_network"):
        table = UTable(heads.labels, part_labels, heads.classes)
        offsets = nn.Linear(estimate.weight.shape[1], heads.classes, bias=False, device=heads.device)
        nn.init.zeros_(offsets.weight)

        def loss(outputs: Tensor, batch: Batch) -> Tensor:
            noisy_probs = estimate.probs.times(estimate.transition, batch.indices)
            u, u_rows = table(outputs, noisy_probs)
            return part_loss(noisy_probs, u, part_labels[batch.indices], u_rows)

        steps_per_epoch = max(len(part_labels) // U_BATCH_SIZE, 1)
        epochs = math.ceil(U_STEPS / steps_per_epoch)
        plan = fast_plan([*table.parameters(), *offsets.parameters()], U_RATE, U_WEIGHT_DECAY, epochs, U_BATCH_SIZE)
        heads.fit("u_network", offsets, loss, plan, subset=heads.all_indices, extras=[table])
    return table.requires_grad_(False), offsets.requires_grad_(False)


def fit_head(job: Job, network: Network, features: Tensor, loss: PerImage) -> nn.Linear:
    """Go on training the network's head, on every image's stored features. Returns it as one on standardised ones."""
    count, width = features.shape
    standardise = Standardiser(features)
    weight, bias = standardise.to_standard(*network.linear_head())
    head = nn.Linear(width, job.classes, device=job.device)
    head.load_state_dict({"weight": weight, "bias": bias})
    penalty = width / (2 * PRIOR_VARIANCE * count)

    def penalised(logits: Tensor, batch: Batch) -> Tensor:
        return loss(logits, batch) + penalty * head.weight.square().sum()

    heads = job.on_features(features, standardise)
    heads.fit("classifier", head, penalised, job.plan(head.parameters()), subset=heads.all_indices)
    with torch.no_grad():
        network.set_head(*standardise.to_plain(head.weight, head.bias))
    return head


def fit_network(job: Job, network: Network, loss: PerImage, transition: Tensor) -> None:
    job.fit("classifier", network, loss, job.plan(network.parameters()), held_out_score(job, network, transition))
