"""A second round for pretrained weights: adapt them to the first round's beliefs, and judge the labels again.

Two copies each learn from one half of the images, and give the other half's features. Their average is where the final
network starts.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from ...config.defaults import ADAMW_WEIGHT_DECAY
from ...console import say
from ...engine.feeds import FeatureFeed, MappedFeed
from ...engine.optimizers import Plan, fast_plan
from ...engine.processes import on_main
from ...engine.runtime import infer
from ...engine.stage import PerImage
from ...job import Job
from ...loaders import Batch
from ...models.heads import Standardiser
from ...models.network import Network
from ...models.tail import Tail, can_split, front_tokens
from ...out_of_sample import Estimate
from ...out_of_sample.beliefs import Beliefs
from ...out_of_sample.folds import deal_folds
from ...out_of_sample.ridge import HEAD_FOLDS, Ridge, ridge_head
from .budget import afford, share_out
from .survey import Survey, judge, judge_among

MIN_IMAGES = 200
LEAST_ERROR = 0.003
"""A frozen backbone that expects to misclassify fewer images has nothing to gain."""
STORED_SHARE = 0.25  # of the memory, for a tail's input
TAIL_RATE = 6e-5
TAIL_BATCH_SIZES = {"cpu": 32, "cuda": 128}
NETWORK_BATCH_SIZES = {"cpu": 64, "cuda": 128}
BATCH_NORM_RATE = 3e-4
OTHER_RATE = 3e-5
FOLLOWING = 0.5
"""How far a target moves from the estimate's view of an image towards the learning network's own."""
MAX_SHIFT = 3  # of a target's logits, so that a network cannot talk itself out of a whole class


class Course(NamedTuple):
    """What is trained, on what, and for how long."""

    job: Job
    """Its images are what `learner` takes."""
    learner: Callable[[], Network]
    plan: Callable[[Network, int], Plan]
    halves_epochs: int
    final_epochs: int


class Adapted(NamedTuple):
    network: Network
    """The average of the two halves' networks, on the course's input."""
    estimate: Estimate
    """Of the two rounds' estimates, the one that explains unseen labels better."""
    gain: float
    """In how often a linear head gives a held-out label, on adapted features against frozen ones."""
    is_better: bool


def whole_course(job: Job, network: Network) -> Course:
    """For --no-freeze: the whole network, with the run's own settings."""

    def plan(learner: Network, epochs: int) -> Plan:
        return job.plan(learner.parameters(), epochs=epochs)

    return Course(job, partial(copy.deepcopy, network), plan, *share_out(job.settings.epochs))


def affordable_course(job: Job, found: Survey) -> Course | None:
    """For the default: what gives most within the budget. None, with the reason said, if nothing can pay."""
    network = found.network
    if reason := on_main(job.accelerator, lambda: _why_not(found)):
        say(f"Keeping the backbone frozen: {reason}")
        return None
    is_split = can_split(network)
    is_stored = is_split and on_main(job.accelerator, lambda: _can_store_tokens(job, network))
    budget = afford(job, network, is_split, is_stored)
    if not budget.final_epochs:
        say("Keeping the backbone frozen: adapting it would take over five times as long. Try --no-freeze.")
        return None
    what = "the later half of the backbone" if is_split else "the backbone"
    seconds = budget.passes * job.journal.seconds["features"]
    say(f"Adapting {what}, for about {seconds:,.0f} s more. It is kept only if it does better; --freeze skips it.")

    if not is_split:
        learner, plan = partial(_thawed, network), partial(_network_plan, job)
        return Course(job, learner, plan, budget.halves_epochs, budget.final_epochs)
    on_tokens = _on_tokens(job, network, is_stored)
    return Course(
        on_tokens, partial(Tail, network), partial(_tail_plan, job), budget.halves_epochs, budget.final_epochs
    )


def _why_not(found: Survey) -> str | None:
    if len(found.features) < MIN_IMAGES:
        return f"there are fewer than {MIN_IMAGES} images."
    if 1 - found.estimate.probs.chances.amax(1).mean() < LEAST_ERROR:
        return "it already tells the classes apart."
    return None


def _can_store_tokens(job: Job, network: Network) -> bool:
    """On a GPU they are quick to compute again, and then the images can be augmented."""
    images, _, _ = next(job.images.batches(np.arange(1), 1))
    with torch.no_grad():
        size = 2 * front_tokens(network, images).numel() * len(job.images) * job.accelerator.num_processes
    return job.device.type == "cpu" and size <= STORED_SHARE * psutil.virtual_memory().total


def _on_tokens(job: Job, network: Network, is_stored: bool) -> Job:
    front = partial(front_tokens, network.eval())
    if not is_stored:
        compute = partial(infer, job.accelerator, front)
        return job.on_feeds(MappedFeed(job.images, compute), MappedFeed(job.augmented, compute))
    with job.timed("tokens"):
        tokens = job.scan(front, job.images, measure=lambda tokens, _: tokens.bfloat16())
    feed = FeatureFeed(tokens, job.labels, Tensor.float)
    return job.on_feeds(feed, feed)


def _thawed(network: Network) -> Network:
    return Network(copy.deepcopy(network.model).requires_grad_(True), compile_mode=network.compile_mode)


def _tail_plan(job: Job, tail: Any, epochs: int) -> Plan:
    batch_size = TAIL_BATCH_SIZES.get(job.device.type, TAIL_BATCH_SIZES["cpu"])
    return fast_plan(tail.parameters(), TAIL_RATE, ADAMW_WEIGHT_DECAY, epochs, batch_size, tail.rate_factors())


def _network_plan(job: Job, network: Network, epochs: int) -> Plan:
    has_batch_norm = any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    batch_size = NETWORK_BATCH_SIZES.get(job.device.type, NETWORK_BATCH_SIZES["cpu"])
    rate = BATCH_NORM_RATE if has_batch_norm else OTHER_RATE
    return fast_plan(network.parameters(), rate, ADAMW_WEIGHT_DECAY, epochs, batch_size)


def adapt(course: Course, found: Survey) -> Adapted:
    job = course.job
    halves = deal_folds(job.labels.cpu().numpy(), found.groups, 2)
    adapted_features = torch.zeros_like(found.features)
    gains = torch.zeros_like(job.labels, dtype=torch.float32)
    networks = []
    with job.timed("halves"):
        for half, name in enumerate(("first_half", "second_half")):
            others = np.flatnonzero(halves != half)
            network = _train_half(course, found, name, np.setdiff1d(job.all_indices(), others))
            networks.append(network)
            if len(others):
                adapted_features[others] = job.scan(network.features, job.images, f"{name} features", indices=others)
                gains[others] = _agrees(job, found, adapted_features, others) - _agrees(
                    job, found, found.features, others
                )
    with job.timed("transition"):
        both = torch.cat([Standardiser(values)(values) for values in (adapted_features, found.features)], 1)
        estimate = judge(job, both, found.twins, found.outliers, found.estimate.separation)

    likelihood_gains = estimate.log_likelihoods - found.estimate.log_likelihoods
    has_better_list = on_main(job.accelerator, lambda: _is_gain(likelihood_gains))
    is_better = on_main(job.accelerator, lambda: _is_gain(gains) or (has_better_list and gains.mean().item() > 0))
    return Adapted(_average(*networks), estimate if has_better_list else found.estimate, gains.mean().item(), is_better)


def _agrees(job: Job, found: Survey, features: Tensor, rows: np.ndarray) -> Tensor:
    """For each of `rows`: 1 if a linear head on these features, fitted to the other folds, gives its label."""
    labels = job.labels[rows]
    folds = torch.tensor(deal_folds(labels.cpu().numpy(), found.groups[rows], HEAD_FOLDS), device=job.device)
    agrees = torch.zeros_like(labels, dtype=torch.float32)
    for piece, scores in Ridge(features[rows], folds).fit(Beliefs.certain(labels, job.classes)).scores():
        agrees[piece] = (scores.argmax(1) == labels[piece]).float()
    return agrees


def _is_gain(differences: Tensor) -> bool:
    """Whether their mean is a standard error above zero."""
    return len(differences) > 1 and bool(differences.mean() > differences.std() / math.sqrt(len(differences)))


def _train_half(course: Course, found: Survey, name: str, rows: np.ndarray) -> Network:
    """Its head and targets come from this half's labels alone. Only T, a count over all images, is shared."""
    job = course.job
    network = course.learner()
    trainable = np.intersect1d(rows, job.all_indices() if job.settings.freeze else job.train_indices)
    if len(trainable) < 2:
        return network.eval()
    own = judge_among(job, found.features, found.twins, rows, transition=found.estimate.transition)
    network.set_head(*ridge_head(found.features[rows], own.targets, own.folds))
    place_in_half = torch.zeros_like(job.labels)
    place_in_half[rows] = torch.arange(len(rows), device=job.device)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        return following_loss(logits, own, place_in_half[batch.indices])

    job.fit(name, network, loss, course.plan(network, course.halves_epochs), subset=lambda: trainable)
    return network


def following(estimate: Estimate) -> PerImage:
    return lambda logits, batch: following_loss(logits, estimate, batch.indices)


def following_loss(logits: Tensor, estimate: Estimate, rows: Tensor) -> Tensor:
    """Cross-entropy against the estimate's targets, reweighted by how the network now sees each image [B]."""
    log_probs = logits.log_softmax(1).gather(1, estimate.probs.likeliest[rows])
    shift = FOLLOWING * (log_probs.detach() - estimate.probs.chances[rows].clamp_min(1e-9).log())
    targets = (estimate.soft_targets.chances[rows].log() + shift.clamp(-MAX_SHIFT, MAX_SHIFT)).softmax(1)
    return -(targets * log_probs).sum(1)


@torch.no_grad()
def _average(first: Network, second: Network) -> Network:
    """They started from the same weights and have not gone far (Wortsman et al., ICML 2022)."""
    for own, other in zip(first.state_dict().values(), second.state_dict().values(), strict=True):
        if own.is_floating_point():
            own.lerp_(other, 0.5)
    return first
