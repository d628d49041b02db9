"""Stages and small modules that several methods share."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..losses import noisy_log_probs
from ..models.network import Network

Transition = Tensor | Callable[[Any, Batch], Tensor]
"""A fixed T [C, C]; or a function of a module's outputs and their batch that gives T, or one per image [B, C, C]."""


class Together(nn.ModuleList):
    """Modules side by side on the same images. The first gives the classifier's logits."""

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__(modules)

    def forward(self, images: Tensor) -> tuple[Any, ...]:
        return tuple(module(images) for module in self)


class LabelTerm(nn.Module):
    """The term of a loss that explains the given label: -log q[y]. A PLM combination swaps it for `Parts`."""

    part_labels: Tensor | None = None

    def forward(self, images: Tensor) -> Tensor:
        """What `loss` needs from the images, a row for each."""
        return images.new_empty(len(images), 0)

    def loss(self, log_q: Tensor, outputs: Tensor, batch: Batch, label_loss: Tensor | None = None) -> Tensor:
        """`outputs` come from `forward`. A `label_loss` takes the place of -log q[y]."""
        if label_loss is None:
            return F.nll_loss(log_q, batch.labels, reduction="none")
        return label_loss


def cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    return F.cross_entropy(logits, batch.labels, reduction="none")


def logits_of(outputs: Any) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs


def matrix_of(transition: Transition, outputs: Any, batch: Batch) -> Tensor:
    return transition if isinstance(transition, Tensor) else transition(outputs, batch)


def held_out_score(
    job: Job, module: nn.Module, transition: Transition | None = None, by_likelihood: bool = False
) -> Callable[[], float]:
    """Held-out accuracy, as published. Noisy labels are compared with q = p T, and trusted ones with p.

    The fast schedule takes the steadier log-likelihood, if the method has a T or says that it models noisy labels.
    """
    by_likelihood = job.settings.rules.scores_by_likelihood and (by_likelihood or transition is not None)

    def measure(outputs: Any, batch: Batch) -> Tensor:
        scores = logits_of(outputs)
        if transition is not None and not job.trusted:
            scores = noisy_log_probs(scores, matrix_of(transition, outputs, batch))
        if by_likelihood:
            return -cross_entropy(scores, batch)
        return scores.argmax(1) == batch.labels

    return lambda: job.held_out_mean(module, measure)


def train_plainly(job: Job, name: str) -> Network:
    with job.timed(name):
        network = job.network()
        plan = job.plan(network.parameters())
        score = held_out_score(job, network, by_likelihood=True)
        job.fit(name, network, cross_entropy, plan, score, shared="cross-entropy")
    return network


def train_labeler(job: Job) -> Network:
    """The cross-entropy model that most methods start from. Copy it to train it further."""
    return train_plainly(job, "labeler")


def training_probs(job: Job, network: nn.Module, title: str | None = None) -> Tensor:
    """[len(job.train_indices), C], without augmentation."""
    return job.scan(network, job.images, title, indices=job.train_indices, measure=lambda logits, _: logits.softmax(1))


def train_corrected(job: Job, transition: Tensor, term: LabelTerm, labeler: Network | None) -> Outcome:
    """A fresh network whose q = p T explains the labels."""

    def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        return term.loss(noisy_log_probs(outputs[0], transition), outputs[1], batch)

    with job.timed("classifier"):
        network = job.network()
        plan = job.plan(network.parameters())
        score = held_out_score(job, network, transition)
        job.fit("classifier", Together(network, term), loss, plan, score)
    return Outcome(network, transition, labeler=labeler, part_labels=term.part_labels)


def negative_entropy(logits: Tensor) -> Tensor:
    """The sum of p log p, a penalty on confidence: [B, C] -> [B]."""
    log_probs = logits.log_softmax(1)
    return (log_probs.exp() * log_probs).sum(1)
