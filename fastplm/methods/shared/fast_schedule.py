"""The fast schedule of `plm` and `forward`, in rounds: judge the labels, learn from that, and judge them again.

Every round judges an image with weights that have not trained on its label. The first is `survey`. Pretrained weights
then get a second one, `adaptation`; for a network from scratch, the survey's two halves are that round already.
"""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...console import say
from ...engine.optimizers import fast_plan
from ...engine.stage import PerImage
from ...job import Job, Outcome
from ...loaders import Batch
from ...losses import forward_loss, joint_loss, noisy_log_probs, part_loss
from ...models.heads import Standardiser
from ...models.network import Network
from ...out_of_sample import Estimate
from ...out_of_sample.beliefs import Beliefs
from ...out_of_sample.ridge import ridge_head
from ..stages import cross_entropy, held_out_score
from .adaptation import adapt, affordable_course, following, whole_course
from .features import linear_labeler
from .survey import Survey, survey
from .u_table import UTable

NONE_HELD = np.arange(0)
REVIEWED_WEIGHT = 4
"""Of a label that a person has checked. Those are the hard images, which the model would else go on misreading."""
PRIOR_VARIANCE = 32
"""Of a logit, under the Gaussian prior on a frozen backbone's head."""
FITTED_START_FROM = 1_000
"""Images. On more, that head gains from starting at the ridge solution; on fewer, its rare classes lose."""
U_STEPS = 100
U_BATCH_SIZE = 512
U_RATE = 0.003
U_WEIGHT_DECAY = 0.1


def train_fast(job: Job, with_parts: bool) -> Outcome:
    found = survey(job, with_parts)
    job = found.prepare(job)
    settings = job.settings
    labeler = (
        linear_labeler(job, found.network, found.features) if settings.pretrained else copy.deepcopy(found.network)
    )

    if not settings.pretrained:
        outcome = train_from_scratch(job, found)
    elif not settings.freeze:
        outcome = fine_tune(job, found)
    elif settings.adapt:
        outcome = adapt_if_it_pays(job, found)
    else:
        outcome = train_frozen(job, found)
    assert outcome.estimate
    return outcome._replace(transition=outcome.estimate.transition, labeler=labeler, part_labels=found.part_labels)


def adapt_if_it_pays(job: Job, found: Survey) -> Outcome:
    course = affordable_course(job, found)
    if course is None:
        return train_frozen(job, found)
    adapted = adapt(course, found)
    verdict = {"kept": adapted.is_better, "held_out_gain": adapted.gain}
    if not adapted.is_better:
        say("Keeping the backbone frozen: the adapted one does no better on held-out labels.")
        return train_frozen(job, found)._replace(adaptation=verdict)

    say("The adapted backbone does better on held-out labels, so it goes on with all images.")
    network = adapted.network
    loss = with_part_term(job, found._replace(estimate=adapted.estimate), following(adapted.estimate))
    course.job.fit("classifier", network, loss, course.plan(network, course.final_epochs), subset=job.all_indices)
    on_images = Network(network.model, compile_mode=found.network.compile_mode)
    return Outcome(on_images, estimate=adapted.estimate, findings=found.findings(NONE_HELD), adaptation=verdict)


def train_frozen(job: Job, found: Survey) -> Outcome:
    """A linear head learns the estimate's soft targets from stored features."""
    estimate = found.estimate

    def label_loss(logits: Tensor, batch: Batch) -> Tensor:
        return target_loss(logits, estimate.soft_targets, batch)

    loss = with_part_term(job, found, label_loss)
    if len(found.features) > FITTED_START_FROM:
        outliers = found.outliers.is_outlier
        rows = torch.where(~outliers)[0] if outliers.any() else slice(None)
        found.network.set_head(*ridge_head(found.features[rows], estimate.targets.take(rows), estimate.folds[rows]))
    else:
        found.network.clear_head()
    fit_head(job, found.network, found.features, loss)
    return Outcome(found.network, estimate=estimate, findings=found.findings(NONE_HELD))


def fine_tune(job: Job, found: Survey) -> Outcome:
    """The whole network learns in any case. The list comes from the better of the two rounds."""
    course = whole_course(job, found.network)
    adapted = adapt(course, found)
    estimate = adapted.estimate
    loss = with_part_term(job, found._replace(estimate=estimate), following(estimate))
    fit_network(job, adapted.network, loss, estimate.transition, course.final_epochs)
    return Outcome(adapted.network, estimate=estimate, findings=found.findings(job.held_indices))


def train_from_scratch(job: Job, found: Survey) -> Outcome:
    """The network that has trained on one half goes on with all images. Its own view of each is all that counts."""
    estimate = found.estimate

    def label_loss(logits: Tensor, batch: Batch) -> Tensor:
        corrected = forward_loss(logits, estimate.transition, batch.labels)
        if job.first_labels is None:
            return corrected
        return torch.where(job.first_labels[batch.indices] >= 0, cross_entropy(logits, batch), corrected)

    loss = with_part_term(job, found, label_loss)
    found.network.set_head(*ridge_head(found.features, estimate.targets, estimate.folds))
    fit_network(job, found.network, loss, estimate.transition, job.settings.epochs)
    return Outcome(found.network, estimate=estimate, findings=found.findings(job.held_indices))


def target_loss(logits: Tensor, targets: Beliefs, batch: Batch) -> Tensor:
    return F.cross_entropy(logits, targets.dense(batch.indices), reduction="none")


def weighted(loss: PerImage, weights: Tensor) -> PerImage:
    return lambda logits, batch: weights[batch.indices] * loss(logits, batch)


def with_part_term(job: Job, found: Survey, label_loss: PerImage) -> PerImage:
    """Fit U, and make `label_loss` the first term of the joint loss. Without part labels it stays as it is."""
    features = found.features
    part_labels = found.part_labels
    estimate = found.estimate
    if job.first_labels is not None:
        label_loss = weighted(label_loss, torch.where(job.first_labels >= 0, REVIEWED_WEIGHT, 1))
    if part_labels is None:
        return label_loss
    standardise = Standardiser(features)
    table, offsets = fit_u(job.on_features(features, standardise), features.shape[1], estimate, part_labels)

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


def fit_u(heads: Job, width: int, estimate: Estimate, part_labels: Tensor) -> tuple[UTable, nn.Linear]:
    """The factored U, with offsets that are linear in the standardised features."""
    with heads.timed("u_network"):
        table = UTable(heads.labels, part_labels, heads.classes)
        offsets = nn.Linear(width, heads.classes, bias=False, device=heads.device)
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


def fit_head(job: Job, network: Network, features: Tensor, loss: PerImage) -> None:
    """Go on training the network's head, on every image's stored features."""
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


def fit_network(job: Job, network: Network, loss: PerImage, transition: Tensor, epochs: int) -> None:
    plan = job.plan(network.parameters(), epochs=epochs)
    job.fit("classifier", network, loss, plan, held_out_score(job, network, transition))
