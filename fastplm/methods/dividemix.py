"""DivideMix (Li et al., ICLR 2020): each of two networks tells the other which labels to ignore, and both learn
semi-supervised, on mixed images."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from ..engine.optimizers import Plan
from ..job import Job, Outcome
from ..loaders import Batch
from ..loaders.sampler import balance
from ..models.network import Network
from .shared.estimates import describe_noise
from .stages import LabelTerm, Together, cross_entropy, held_out_score, negative_entropy, train_labeler

WARM_UP = 10 / 50  # of the epochs, under cross-entropy
SMALL_CLASS = 0.75  # of the average size
RAMP = 16 / 50  # of the epochs, over which the unlabelled images' weight rises


class Step(NamedTuple):
    """What one forward pass gives the loss. B is the number of labelled images."""

    first_view: Tensor
    """[B, C]: the learning network's logits on the labelled images' first view."""
    guesses: Tensor
    """[6 B, C]: its logits on all four views, and then the other network's on the two unlabelled ones."""
    mixed: Tensor
    """[4 B, C]: its logits on mixtures of two images."""
    partners: Tensor
    """[4 B]: the second image of each mixture."""
    share: float
    """Of the first image in each mixture."""
    extra: Any
    """What a `LabelTerm`, or a subclass, adds."""


def clean_chances(losses: Tensor) -> Tensor:
    """[N] -> each loss's posterior under the lower of two Gaussians."""
    spread = losses.max() - losses.min()
    if not spread > 0:
        return torch.ones_like(losses)
    scaled = ((losses - losses.min()) / spread).cpu().double().numpy()[:, None]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # ten rounds need not converge
        mixture = GaussianMixture(2, max_iter=10, tol=0.01, reg_covar=5e-4, random_state=0).fit(scaled)
    return losses.new_tensor(mixture.predict_proba(scaled)[:, mixture.means_.argmin()])


def sparing_small_classes(clean: Tensor, losses: Tensor, labels: Tensor, noise_rate: float) -> Tensor:
    """A small class has high losses even with right labels, and once it has lost them it never comes back.

    So it loses at most twice the share that the noise rate explains.
    """
    sizes = torch.bincount(labels)
    spared = clean.clone()
    for label in torch.where(sizes < SMALL_CLASS * len(labels) / sizes.count_nonzero())[0].tolist():
        members = torch.where(labels == label)[0]
        kept = max(0, math.ceil((1 - 2 * noise_rate) * len(members)))
        spared[members[losses[members].argsort()[:kept]]] = 1
    return spared


def sharpen(probs: Tensor) -> Tensor:
    return F.normalize(probs.square(), p=1)


def refine(probs: Tensor, labels: Tensor, clean: Tensor) -> Tensor:
    """A labelled image's target: probs [B, C], labels [B], their chances of being right [B] -> [B, C]."""
    return sharpen(probs.lerp(F.one_hot(labels, probs.shape[1]).to(probs), clean[:, None]))


def prior_penalty(probs: Tensor, prior: Tensor) -> Tensor:
    """KL from the class shares to the batch's mean prediction."""
    return (torch.xlogy(prior, prior) - prior * probs.mean(0).clamp_min(1e-12).log()).sum()


def unlabelled_weight(classes: int, rate: float, pair_like: bool) -> float:
    if classes <= 20:
        return 0 if rate < 0.35 or pair_like else 25
    return 25 if rate < 0.35 else 150


class DivideMix(nn.Module):
    """A batch is rows of B images: labelled ones in two views, unlabelled ones in two views, and any extra rows."""

    EXTRA_ROWS = 0
    """For a subclass. They are drawn from all training images."""

    def __init__(self, job: Job, labeler: Network, term: LabelTerm | None = None) -> None:
        """`term` is added for the first view of the labelled images."""
        super().__init__()
        self.job = job
        self.term = term
        self.noise = describe_noise(job, labeler)
        self.weight = unlabelled_weight(job.classes, self.noise.rate, self.noise.pair_like)
        self.networks: Any = Together(job.network(), job.network())
        self.clean = torch.ones(2, len(job.labels), device=job.device)
        """For each network, the other one's belief in each label."""
        counts = torch.bincount(job.labels, minlength=job.classes)
        if job.settings.balanced:
            counts = counts.clamp_max(1)
        self.prior = counts / counts.sum()
        alpha = 0.5 if job.settings.pretrained else 4.0
        self.mixing = torch.distributions.Beta(alpha, alpha)
        self.first_turn_steps = 0
        self.warm_up_epochs = 0

    @property
    def turn(self) -> int:
        """Which network learns in this step."""
        return int(self.job.position.step >= self.first_turn_steps)

    def divide(self, _epoch: int) -> None:
        job = self.job
        first_losses, second_losses = job.scan_several(
            self.networks,
            job.images,
            indices=job.train_indices,
            measure=lambda outputs, batch: tuple(cross_entropy(logits, batch) for logits in outputs),
        )
        labels = job.labels[job.train_indices]
        for turn, losses in enumerate((second_losses, first_losses)):
            self.clean[turn, job.train_indices] = sparing_small_classes(
                clean_chances(losses), losses, labels, self.noise.rate
            )

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One pass over the first network's labelled images, and then one over the second's."""
        images = self.job.train_indices
        if self.job.balance_by is not None:
            images = balance(rng.permutation(images), self.job.balance_by)
        is_labelled = (self.clean[:, images] > 0.5).cpu().numpy()
        first_turn = self._draw_turn(images, is_labelled[0], rng)
        second_turn = self._draw_turn(images, is_labelled[1], rng)
        self.first_turn_steps = len(first_turn)
        return np.concatenate([first_turn, second_turn])

    def _draw_turn(self, images: np.ndarray, is_labelled: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[steps, rows, B]. An empty side is replaced by all the images."""
        all_labelled = images[is_labelled] if is_labelled.any() else images
        all_unlabelled = images if is_labelled.all() else images[~is_labelled]
        size = max(2, self.job.settings.batch_size // 2)
        shape = (max(1, len(all_labelled) // size), size)
        labelled = np.resize(rng.permutation(all_labelled), shape)
        unlabelled = np.resize(rng.permutation(all_unlabelled), shape)
        extra_rows = [np.resize(rng.permutation(images), shape) for _ in range(self.EXTRA_ROWS)]
        return np.stack([labelled, labelled, unlabelled, unlabelled, *extra_rows], 1)

    def forward(self, images: Tensor) -> Step:
        size = len(images) // (4 + self.EXTRA_ROWS)
        views = images[: 4 * size]
        learner = self.networks[self.turn].train()
        other = self.networks[1 - self.turn].eval()
        with torch.set_grad_enabled(self.term is not None):
            first_view = learner(views[:size])
        with torch.no_grad():
            guesses = torch.cat([first_view, learner(views[size:]), other(views[2 * size :])])
        share = self.mixing.sample().item()
        share = max(share, 1 - share)
        partners = torch.randperm(len(views), device=views.device)
        mixed = learner(views.lerp(torch.index_select(views, 0, partners), 1 - share))
        term_outputs = self.term(views[:size]) if self.term else None
        return Step(first_view, guesses, mixed, partners, share, term_outputs)

    def loss(self, step: Step, batch: Batch) -> Tensor:
        size = len(step.first_view)
        labelled = Batch(batch.images[:size], batch.labels[:size], batch.indices[:size])
        guesses = step.guesses.softmax(1).unflatten(0, (6, size))
        refined = refine(guesses[:2].mean(0), labelled.labels, self.clean[self.turn, labelled.indices])
        guessed = sharpen(guesses[2:].mean(0))
        targets = torch.cat([refined, refined, guessed, guessed])
        targets = targets.lerp(targets[step.partners], 1 - step.share)

        probs = step.mixed.softmax(1)
        ramp = min((self.job.position.epochs - self.warm_up_epochs) / (RAMP * self.job.settings.epochs), 1)
        loss = F.cross_entropy(step.mixed[: 2 * size], targets[: 2 * size]) + prior_penalty(probs, self.prior)
        loss = loss + self.weight * ramp * F.mse_loss(probs[2 * size :], targets[2 * size :])
        if self.term:
            loss = loss + self.term.loss(step.first_view.log_softmax(1), step.extra, labelled).mean()
        return loss

    def warm_up_loss(self, outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        """Under pair-like noise, a network that grew too sure would give right and wrong labels the same loss."""
        losses = [cross_entropy(logits, batch) for logits in outputs]
        if self.noise.pair_like:
            losses = [loss + negative_entropy(logits) for loss, logits in zip(losses, outputs, strict=True)]
        return losses[0] + losses[1]

    def extend(self, plan: Plan) -> Plan:
        """The plan after the warm-up."""
        return plan

    def fit(self) -> Outcome:
        job = self.job
        first, second = self.networks
        warm_up, plan = job.plan(first.parameters(), second.parameters()).split(job.epochs(WARM_UP))
        job.fit("warm_up", self.networks, self.warm_up_loss, warm_up)
        self.warm_up_epochs = plan.epochs.start
        job.fit(
            "classifier",
            self,
            self.loss,
            self.extend(plan),
            held_out_score(job, first),
            draw=self.draw,
            state={"clean": self.clean},
            begin_epoch=self.divide,
            takes_turns=True,
        )
        return Outcome(first, partner=second)


def fit(job: Job, labeler: Network, term: LabelTerm) -> Outcome:
    return DivideMix(job, labeler, term).fit()._replace(labeler=labeler, part_labels=term.part_labels)


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    return DivideMix(job, labeler).fit()._replace(labeler=labeler)
