"""What the other folds say about each image's class.

Ridge scores say little about how sure one may be: two classes that overlap differ in them about as much as two that lie
far apart. Linear discriminant analysis of the scores knows the difference. The evidence holds both.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..transition import true_class_posterior
from .beliefs import Beliefs
from .ridge import Fit

CANDIDATES = 32
"""Only an image's label and its highest-scoring classes can be its true class."""
DISCRIMINANT_UP_TO = 256  # classes; its cost for each image grows with their square
SHRINKAGE = 0.05  # of the mean variance, which is added to the covariance
SHRINKAGE_IMAGES = 5  # a class of about this many images doubles that variance
MIN_CLUSTER = 5  # images; fewer say nothing about its separation
TARGET_SHARE = 0.02  # of each image's weight, so that a class without members still has a mean


class Evidence(NamedTuple):
    candidates: Tensor
    """[N, K]: classes. An image's label comes first."""
    scores: Tensor
    """[N, K, kinds]: for each candidate, the ridge score and, if there is one, the discriminant's."""
    separation: float
    """How far the least distinct of the images' own clusters lies from the others: the discriminant's mean margin
    there, with each image in the class that it is voted into. Clusters that merely touch give about 5 to 10."""
    known: Tensor
    """[N]: the true class where a person has checked it, and else -1."""

    def take(self, rows: Tensor) -> "Evidence":
        return Evidence(self.candidates[rows], self.scores[rows], self.separation, self.known[rows])

    def posterior(self, probs: Tensor, chances: Tensor) -> Tensor:
        """Bayes' rule, for p(candidate | image) and p(label | candidate) [N, K]. What is known stays so."""
        known = self.known[:, None]
        return torch.where(known >= 0, (self.candidates == known).float(), true_class_posterior(probs, chances))


class Discriminant:
    """Gaussian classes with one covariance, in the space of the ridge scores."""

    def __init__(self, fit: Fit, targets: Beliefs, members: Tensor | None) -> None:
        """`members` [N] puts each image in a class. Without it, the highest score does."""
        self.targets = targets
        self.members = members
        classes = targets.classes
        count = len(targets.chances)
        self.sizes = targets.chances.new_full((classes,), 1e-3)
        sums = targets.chances.new_zeros(classes, classes)
        scatter = torch.zeros_like(sums)
        for rows, scores in fit.scores():
            weights = self._weights(rows, scores)
            self.sizes += weights.sum(0)
            sums.addmm_(weights.T, scores)
            scatter.addmm_(scores.T, scores)
        self.means = sums / self.sizes[:, None]
        within = (scatter - sums.T @ self.means) / count
        shrinkage = SHRINKAGE + SHRINKAGE_IMAGES * classes / count
        within.diagonal().add_(shrinkage * within.diagonal().mean().clamp_min(0) + 1e-6)
        self.precision = torch.linalg.inv(within)
        self.log_shares = (self.sizes / count + 1e-4).log()

    def _weights(self, rows: Tensor, scores: Tensor) -> Tensor:
        members = scores.argmax(1) if self.members is None else self.members[rows]
        return F.one_hot(members, self.targets.classes).to(scores).lerp(self.targets.dense(rows), TARGET_SHARE)

    def _squared_distances(self, scores: Tensor) -> Tensor:
        whitened = scores @ self.precision
        of_means = (self.means @ self.precision * self.means).sum(1)
        return (whitened * scores).sum(1, keepdim=True) - 2 * whitened @ self.means.T + of_means

    def logits(self, scores: Tensor) -> Tensor:
        return self.log_shares - self._squared_distances(scores) / 2

    def left_out_logits(self, rows: Tensor, scores: Tensor) -> Tensor:
        """With each image taken out of its class's mean, which it would otherwise pull towards itself."""
        others = (self.sizes - self._weights(rows, scores)).clamp_min(0.5)
        stretch = (self.sizes / others).clamp_min(1)
        return self.log_shares - stretch.square() * self._squared_distances(scores) / 2


def gather_evidence(fit: Fit, labels: Tensor, targets: Beliefs, votes: Tensor | None, known: Tensor) -> Evidence:
    """`targets` were fitted, and `votes` [N] are the classes that the images alone suggested in the round before."""
    count = len(labels)
    width = min(targets.classes, CANDIDATES)
    by_vote = by_belief = None
    if targets.classes <= DISCRIMINANT_UP_TO:
        by_vote = Discriminant(fit, targets, votes)
        # The first targets are the labels. Noise between two classes would make those look like one cluster.
        by_belief = by_vote if votes is None else Discriminant(fit, targets, targets.best())

    candidates = labels.new_empty(count, width)
    found = targets.chances.new_empty(count, width, 2 if by_belief else 1)
    margins = targets.chances.new_zeros(count)
    clusters = torch.zeros_like(labels)
    for rows, scores in fit.scores():
        kinds = [scores]
        if by_vote and by_belief:
            kinds.append(by_belief.left_out_logits(rows, scores))
            logits = by_vote.logits(scores)
            margins[rows] = margin(logits)
            clusters[rows] = logits.argmax(1)
        ranking = scores.scatter(1, torch.where(known[rows] >= 0, known[rows], labels[rows])[:, None], 1e9)
        chosen = ranking.scatter_(1, labels[rows, None], torch.inf).topk(width, 1).indices
        candidates[rows] = chosen
        found[rows] = torch.stack([kind.gather(1, chosen) for kind in kinds], 2)
    found -= found.mean(1, keepdim=True)
    found /= found.square().mean((0, 1)).sqrt().clamp_min(1e-6)
    return Evidence(candidates, found, _least_mean(margins, clusters), known)


def _least_mean(margins: Tensor, clusters: Tensor) -> float:
    sizes = torch.bincount(clusters)
    means = margins.new_zeros(len(sizes)).index_add_(0, clusters, margins) / sizes.clamp_min(1)
    return means[sizes >= min(MIN_CLUSTER, int(sizes.max()))].min().item()


def margin(logits: Tensor) -> Tensor:
    """[B, K] -> by how much the highest leads [B]."""
    highest = logits.topk(2, 1).values
    return highest[:, 0] - highest[:, 1]
