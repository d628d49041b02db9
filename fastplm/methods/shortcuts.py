"""The fast schedule. One network passes through every stage, and all but the last work on its features."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..feed import FeatureFeed
from ..job import Job, Outcome
from ..loaders import Batch
from ..loop import PerImage
from ..losses import noisy_log_probs
from ..network import Network
from ..optimizers import fast_plan
from ..out_of_sample import Estimate, Ridge, estimate_noise
from ..parts import pool_parts
from ..u_head import UHead
from .stages import cross_entropy, held_out_score, make_part_labels

LABELER_SHARE = 1 / 3
"""Of the classifier's epochs, for a network that starts from scratch."""
PART_LABELER_IMAGES = 20_000
PRIOR_VARIANCE = 64
"""Of a logit, under the Gaussian prior on a frozen backbone's head."""
U_STEPS, U_BATCH, U_RATE = 100, 512, 0.003


def fit_plainly(job: Job) -> Outcome:
    network = job.network()
    if job.settings.freeze:
        features, _ = embed(job, network, pooled_parts=False)
        with job.timed("classifier"):
            fit_head(job, network, features, cross_entropy)
        return Outcome(network, posterior=F.linear(features, *network.linear_head()).softmax(1))
    with job.timed("classifier"):
        fit_network(job, "classifier", network, cross_entropy, job.settings.epochs)
    return Outcome(network)


def fit_corrected(job: Job, with_parts: bool) -> Outcome:
    settings, network = job.settings, job.network()
    if not settings.pretrained:
        with job.timed("labeler"):
            fit_network(job, "labeler", network, cross_entropy, math.ceil(LABELER_SHARE * settings.epochs))
    features, part_labels = embed(job, network, pooled_parts=with_parts and settings.pretrained)
    if with_parts and part_labels is None:
        part_labels = make_part_labels(job, network, job.crops)
    with job.timed("transition"):
        estimate = estimate_noise(features, job.labels, job.classes)
    explain_parts = None if part_labels is None else fit_u(job, features, estimate, part_labels)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        log_q = noisy_log_probs(logits, estimate.transition)
        if settings.freeze:
            label_term = F.cross_entropy(logits, estimate.targets[batch.indices], reduction="none")
        else:
            label_term = F.nll_loss(log_q, batch.labels, reduction="none")
        return label_term if explain_parts is None else (label_term + explain_parts(log_q.exp(), batch)) / 2

    with job.timed("classifier"):
        # Fine-tuning pretrained weights measured better from a fresh head than from the ridge solution.
        if settings.freeze or not settings.pretrained:
            network.set_head(estimate.weight, estimate.bias)
        if settings.freeze:
            fit_head(job, network, features, loss)
        else:
            fit_network(job, "classifier", network, loss, settings.epochs, estimate.transition)
    # Pretrained features have never seen a label, so their estimate cannot have memorised one.
    return Outcome(network, estimate.transition, estimate.posterior if settings.pretrained else None, part_labels)


def embed(job: Job, network: Network, pooled_parts: bool) -> tuple[Tensor, Tensor | None]:
    """Every image's features, in one pass. Part labels come from that pass too: a linear labeler, fitted to the
    mean of the feature map, classifies the means of five parts of it."""

    def features(images: Tensor) -> Tensor:
        return network.model.forward_head(network.maps(images), pre_logits=True).flatten(1)

    def with_parts(images: Tensor) -> tuple[Tensor, Tensor]:
        maps = network.maps(images)
        parts = pool_parts(network.model, maps, job.settings.part_ratio)
        return network.model.forward_head(maps, pre_logits=True).flatten(1), parts

    network.eval()
    with job.timed("features"):
        if not pooled_parts:
            return job.scan(features, job.images, title="features"), None
        # Only a sample keeps its parts' features, to fit the labeler; the rest are labelled as they pass.
        shuffled = np.random.default_rng(job.settings.seed).permutation(len(job.images))
        sample, rest = map(np.sort, np.split(shuffled, [PART_LABELER_IMAGES]))
        found, pooled = job.scan(with_parts, job.images, indices=sample, title="features")
        _, *labeler = Ridge(pooled[:, 0]).fit(F.one_hot(job.labels[sample], job.classes).float())

        def label(pooled: Tensor) -> Tensor:
            return torch.stack([F.linear(part, *labeler).argmax(1) for part in pooled[:, 1:].unbind(1)], 1)

        if len(rest) == 0:
            return found, label(pooled)
        more = job.scan(
            with_parts, job.images, indices=rest, measure=lambda out, _: (out[0], label(out[1])), title="features"
        )
        order = np.argsort(np.concatenate([sample, rest]))
        return torch.cat([found, more[0]])[order], torch.cat([label(pooled), more[1]])[order]


def fit_u(job: Job, features: Tensor, estimate: Estimate, part_labels: Tensor) -> PerImage:
    """Fit U, and compute it once per image. Returns the part loss as a function of q and the batch."""
    with job.timed("u_network"):
        noisy_probs, inputs = estimate.probs @ estimate.transition, standardise(features)[0]
        head = UHead(inputs.shape[1], noisy_probs, part_labels)
        epochs = math.ceil(U_STEPS / max(len(inputs) // U_BATCH, 1))
        job.fit(
            "u_network",
            head,
            lambda offsets, batch: head.loss(offsets, noisy_probs[batch.indices], part_labels[batch.indices]),
            fast_plan(head, U_RATE, 0.1, epochs, U_BATCH),
            features=FeatureFeed(inputs, job.labels),
        )
        offsets = head.requires_grad_(False)(inputs)
    return lambda q, batch: head.loss(offsets[batch.indices], q, part_labels[batch.indices])


def standardise(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(features - mean) / scale, the mean and the scale."""
    mean, scale = features.mean(0), features.var(0).mean().sqrt().clamp_min(1e-6)
    return (features - mean) / scale, mean, scale


def fit_head(job: Job, network: Network, features: Tensor, loss: PerImage) -> None:
    """Go on training the network's head, on features."""
    settings, (inputs, mean, scale) = job.settings, standardise(features)
    weight, bias = network.linear_head()
    head = nn.Linear(inputs.shape[1], job.classes, device=inputs.device)
    head.load_state_dict({"weight": weight * scale, "bias": bias + weight @ mean})
    plan = fast_plan(head, settings.lr, settings.weight_decay, settings.epochs, settings.batch_size)
    penalty = inputs.shape[1] / (2 * PRIOR_VARIANCE * len(inputs))

    def penalised(logits: Tensor, batch: Batch) -> Tensor:
        return loss(logits, batch) + penalty * head.weight.square().sum()

    job.fit("classifier", head, penalised, plan, features=FeatureFeed(inputs, job.labels))
    network.set_head(head.weight / scale, head.bias - head.weight @ mean / scale)


def fit_network(
    job: Job, name: str, network: Network, loss: PerImage, epochs: int, transition: Tensor | None = None
) -> None:
    settings = job.settings
    plan = fast_plan(network, settings.lr, settings.weight_decay, epochs, settings.batch_size)
    job.fit(name, network, loss, plan, held_out_score(job, network, transition))
