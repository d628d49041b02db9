"""Judge every label, with features from a network that has not trained on it.

Every method's list of wrong labels comes from here. Pretrained weights have seen no label. Without them, two networks
each train briefly on one half of the images, and give the features of the other half.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...audit.outliers import Outliers, find_outliers
from ...audit.twins import find_twins, merge_groups, thumbnail_features
from ...config.defaults import ADAMW_WEIGHT_DECAY
from ...engine.checkpoints import random_state, set_random_state
from ...engine.journal import Journal
from ...engine.optimizers import fast_plan
from ...engine.processes import on_main
from ...job import Findings, Job, Outcome
from ...models.heads import Standardiser
from ...models.network import Network
from ...out_of_sample import Estimate, estimate_noise
from ...out_of_sample.folds import deal_folds
from ..stages import cross_entropy
from .features import embed, embed_with_parts

LINEAR_FROM = 10_000
"""Images. Networks that have learned from so many separate the classes well enough without the estimator's kernel."""


class Survey(NamedTuple):
    network: Network
    """The pretrained one, or else the one that trained on the first half."""
    features: Tensor
    """[N, D], from that network."""
    part_labels: Tensor | None
    estimate: Estimate
    groups: np.ndarray
    """[N]: twins, and the images that the user grouped."""
    twins: np.ndarray
    outliers: Outliers

    def prepare(self, job: Job) -> Job:
        """The job for the method's own stages. The paper schedule trains on every image, as published."""
        job = job.keeping_together(self.groups)
        if not job.settings.rules.takes_shortcuts:
            return job
        return job.leaving_out(np.flatnonzero(self.outliers.is_outlier.cpu().numpy()))

    def findings(self, held_indices: np.ndarray) -> Findings:
        return Findings(self.features, self.twins, self.outliers, held_indices)


def survey(job: Job, with_parts: bool) -> Survey:
    if job.settings.pretrained:
        return _survey_pretrained(job, with_parts)
    return _survey_in_halves(job, with_parts)


def train_beside_survey(job: Job, method: Callable[[Job], Outcome]) -> Outcome:
    """The method's own stages get the random numbers and checkpoints that they would have had without a survey."""
    aside = replace(job, journal=Journal(job.checkpoints.aside()))
    before = random_state(job.device)
    with aside.timed("list"):
        found = survey(aside, with_parts=False)
    job.journal.seconds |= aside.journal.seconds
    set_random_state(job.device, before)
    estimate = found.estimate
    job = found.prepare(job)
    findings = found.findings(job.held_indices)
    del found  # its network would take memory from the method
    return method(job)._replace(estimate=estimate, findings=findings)


def _survey_pretrained(job: Job, with_parts: bool) -> Survey:
    network = job.network()
    features, part_labels = _embed(job, network, with_parts)
    with job.timed("transition"):
        twins = _twins(job, features)
        outliers = _outliers(job, features, twins)
        estimate = judge(job, features, twins, outliers)
    return Survey(network, features, part_labels, estimate, merge_groups(twins, job.groups), twins, outliers)


def _survey_in_halves(job: Job, with_parts: bool) -> Survey:
    with job.timed("twins"):
        thumbnails = job.scan(thumbnail_features, job.images, "twins", shared="thumbnails")
        twins = _twins(job, thumbnails)
    groups = merge_groups(twins, job.groups)
    in_first_half = deal_folds(job.labels.cpu().numpy(), groups, 2) == 0
    trainable = job.keeping_together(groups).train_indices
    with job.timed("halves"):
        first = _train_on(job, "first_half", trainable[in_first_half[trainable]])
        second = _train_on(job, "second_half", trainable[~in_first_half[trainable]])
    features, part_labels = _embed(job, first, with_parts)
    job.checkpoints.depend_on("the second network")
    second_features = embed(job, second)

    with job.timed("transition"):
        # Each half has columns of its own, so the estimator learns from each network's features separately.
        is_first = torch.tensor(in_first_half, device=job.device)[:, None]
        of_first_half = Standardiser(second_features)(second_features) * is_first
        of_second_half = Standardiser(features)(features) * ~is_first
        unseen = torch.cat([of_first_half, of_second_half], 1)
        estimate = judge_among(job, unseen, twins, slice(None), linear=len(unseen) >= LINEAR_FROM)
    # A network that knows only these classes puts any image near one of them.
    return Survey(first, features, part_labels, estimate, groups, twins, Outliers.none(job.labels))


def _train_on(job: Job, name: str, indices: np.ndarray) -> Network:
    """Under AdamW whatever the schedule, since it learns most in so few steps."""
    settings = job.settings
    network = job.network()
    if len(indices):
        assert settings.halves_lr and settings.halves_epochs
        plan = fast_plan(
            network.parameters(), settings.halves_lr, ADAMW_WEIGHT_DECAY, settings.halves_epochs, settings.batch_size
        )
        job.fit(name, network, cross_entropy, plan, subset=lambda: indices, shared=name)
    return network


def _embed(job: Job, network: Network, with_parts: bool) -> tuple[Tensor, Tensor | None]:
    if with_parts:
        return embed_with_parts(job, network)
    return embed(job, network), None


def _twins(job: Job, features: Tensor) -> np.ndarray:
    """From one process, since all must agree on the held-out split whatever their rounding."""
    return on_main(job.accelerator, lambda: find_twins(features, job.classes, only_clear=job.groups is not None))


def _outliers(job: Job, features: Tensor, twins: np.ndarray) -> Outliers:
    """A reviewed image belongs, however odd it looks."""
    found = on_main(job.accelerator, lambda: [values.cpu() for values in find_outliers(features, job.labels, twins)])
    outliers = Outliers(*(values.to(job.device) for values in found))
    if job.first_labels is None:
        return outliers
    return outliers._replace(is_outlier=outliers.is_outlier & (job.first_labels < 0))


def judge(
    job: Job, features: Tensor, twins: np.ndarray, outliers: Outliers, max_separation: float = math.inf
) -> Estimate:
    """The estimate for all images. Outliers have no say in it, and are not judged."""
    if not outliers.is_outlier.any():
        return judge_among(job, features, twins, slice(None), max_separation=max_separation)
    rows = torch.where(~outliers.is_outlier)[0]
    estimate = judge_among(job, features, twins, rows.cpu().numpy(), max_separation=max_separation)
    return estimate.among_others(rows, job.labels)


def judge_among(
    job: Job,
    features: Tensor,
    twins: np.ndarray,
    rows: np.ndarray | slice,
    *,
    linear: bool = False,
    transition: Tensor | None = None,
    max_separation: float = math.inf,
) -> Estimate:
    """The estimate for `rows`, from their labels alone."""
    labels = job.labels
    known = None
    if job.first_labels is not None:
        known = torch.where(job.first_labels >= 0, job.labels, -1)[rows]
        labels = torch.where(job.first_labels >= 0, job.first_labels, job.labels)
    votes = job.votes
    if votes is not None:
        votes = votes.of(torch.arange(len(labels), device=job.device)[rows], len(labels))
    return estimate_noise(
        features[rows],
        labels[rows],
        job.classes,
        job.given_transition if transition is None else transition,
        linear,
        groups=None if job.groups is None else job.groups[rows],
        twins=twins[rows],
        known=known,
        votes=votes,
        max_separation=max_separation,
    )
