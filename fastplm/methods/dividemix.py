"""DivideMix (Li et al., ICLR 2020): each of two networks tells the other which labels to ignore, and both learn
semi-supervised, on mixed images."""

import warnings
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..network import Network
from ..optimizers import Plan
from .estimates import describe_noise
from .stages import LabelTerm, Together, cross_entropy, held_out_score, negative_entropy

WARM_UP, RAMP = 10 / 50, 16 / 50


def clean_chances(losses: Tensor) -> Tensor:
    """[N] -> each loss's posterior under the lower of two Gaussians."""
    spread = losses.max() - losses.min()
    if not spread > 0:
        return torch.ones_like(losses)
    scaled = ((losses - losses.min()) / spread).cpu().double().numpy()[:, None]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # ten rounds need not converge
        mixture = GaussianMixture(2, max_iter=10, tol=0.01, reg_covar=5e-4, random_state=0).fit(scaled)
    return losses.new_tensor(mixture.predict_proba(scaled)[:, mixture.means_.argmin()])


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
    """A batch is `ROWS` rows of B images: labelled ones in two views, then unlabelled ones in two views."""

    ROWS = 4

    def __init__(self, job: Job, term: LabelTerm | None = None) -> None:
        """`term` is added for the first view of the labelled images."""
        super().__init__()
        rate, self.pair_like = describe_noise(job)
        self.job, self.term, self.weight = job, term, unlabelled_weight(job.classes, rate, self.pair_like)
        self.networks: Any = Together(job.network(), job.network())
        self.clean = torch.ones(2, len(job.labels), device=job.device)
        """For each network, the other one's belief in each label."""
        self.prior = torch.bincount(job.labels, minlength=job.classes) / len(job.labels)
        alpha = 0.5 if job.settings.pretrained else 4.0
        self.mixing, self.switch, self.start = torch.distributions.Beta(alpha, alpha), 0, 0

    @property
    def turn(self) -> int:
        return int(self.job.position.step >= self.switch)

    def divide(self, _: int) -> None:
        job = self.job
        losses = job.scan(
            self.networks,
            job.images,
            indices=job.train_indices,
            measure=lambda outputs, batch: tuple(cross_entropy(logits, batch) for logits in outputs),
        )
        self.clean[:, job.train_indices] = torch.stack([clean_chances(own) for own in reversed(losses)])

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One pass over the first network's labelled images, and then one over the second's."""
        everything, size, turns = self.job.train_indices, max(2, self.job.settings.batch_size // 2), []
        for labelled in (self.clean[:, everything] > 0.5).cpu().numpy():
            sides = [everything[mask] if mask.any() else everything for mask in (labelled, ~labelled)]
            shape = (max(1, len(sides[0]) // size), size)
            rows = [np.resize(rng.permutation(side), shape) for side in [*sides, *[everything] * (self.ROWS - 4)]]
            turns.append(np.stack([rows[0], rows[0], rows[1], *rows[1:]], 1))
        self.switch = len(turns[0])
        return np.concatenate(turns)

    def forward(self, images: Tensor) -> dict[str, Any]:
        size = len(images) // self.ROWS
        images, own, other = images[: 4 * size], self.networks[self.turn].train(), self.networks[1 - self.turn].eval()
        with torch.set_grad_enabled(self.term is not None):
            first = own(images[:size])
        with torch.no_grad():
            guesses = torch.cat([first, own(images[size:]), other(images[2 * size :])])
        share = self.mixing.sample().item()
        share, partners = max(share, 1 - share), torch.randperm(len(images), device=images.device)
        mixed = own(images.lerp(torch.index_select(images, 0, partners), 1 - share))
        extra = self.term(images[:size]) if self.term else None
        return {"first": first, "guesses": guesses, "share": share, "partners": partners, "mixed": mixed, "term": extra}

    def loss(self, outputs: dict[str, Any], batch: Batch) -> Tensor:
        job, size = self.job, len(outputs["first"])
        head = Batch(*(part[:size] for part in batch))
        guesses = outputs["guesses"].softmax(1).unflatten(0, (6, size))
        labelled = refine(guesses[:2].mean(0), head.labels, self.clean[self.turn, head.indices])
        unlabelled = sharpen(guesses[2:].mean(0))
        targets = torch.cat([labelled, labelled, unlabelled, unlabelled])
        targets = targets.lerp(targets[outputs["partners"]], 1 - outputs["share"])
        logits, probs = outputs["mixed"], outputs["mixed"].softmax(1)
        weight = self.weight * min((job.position.epochs - self.start) / (RAMP * job.settings.epochs), 1)
        loss = F.cross_entropy(logits[: 2 * size], targets[: 2 * size]) + prior_penalty(probs, self.prior)
        loss = loss + weight * F.mse_loss(probs[2 * size :], targets[2 * size :])
        if self.term:
            loss = loss + self.term.loss(outputs["first"].log_softmax(1), outputs["term"], head).mean()
        return loss

    def extend(self, plan: Plan) -> Plan:
        """The plan after the warm-up."""
        return plan

    def fit(self) -> Outcome:
        job = self.job
        first: Network = self.networks[0]
        warm_up, plan = job.plan(*(network.parameters() for network in self.networks)).split(job.epochs(WARM_UP))

        def warm_up_loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
            losses = [cross_entropy(logits, batch) + self.pair_like * negative_entropy(logits) for logits in outputs]
            return losses[0] + losses[1]

        job.fit("warm_up", self.networks, warm_up_loss, warm_up)
        self.start = plan.epochs.start
        hooks: dict[str, Any] = {"state": {"clean": self.clean}, "begin_epoch": self.divide, "takes_turns": True}
        job.fit("classifier", self, self.loss, self.extend(plan), held_out_score(job, first), draw=self.draw, **hooks)
        return Outcome(first, partner=self.networks[1])


def train(job: Job, term: LabelTerm | None = None) -> Outcome:
    return DivideMix(job, term).fit()
