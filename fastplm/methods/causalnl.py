"""CausalNL (Yao et al., NeurIPS 2021): Co-teaching, while each network's class must also generate image and label."""

import torch
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..models.network import Network
from .shared.estimates import labeler_for_rate, noise_rate
from .shared.generative import RATE, Autoencoder, Explanation, squared_error
from .shared.selection import exchange, kept_now
from .stages import LabelTerm, Together, cross_entropy, held_out_score

# The weights of the generative terms, as published.
IMAGE_WEIGHT = 0.1
LABEL_WEIGHT = 0.1
DIVERGENCE_WEIGHT = 0.02

Outputs = tuple[tuple[Tensor, Explanation], tuple[Tensor, Explanation], Tensor]


class Branch(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.network = job.network()
        self.autoencoder = Autoencoder(job, squared_error)

    def forward(self, images: Tensor) -> tuple[Tensor, Explanation]:
        logits = self.network(images)
        return logits, self.autoencoder(images, logits)


def causal_loss(outputs: Outputs, batch: Batch, kept: int, taught: LabelTerm, generated: LabelTerm) -> Tensor:
    """`taught` is the term that Co-teaching selects from, and `generated` the one on the noise head."""
    *branches, extra = outputs
    ranked_by = [cross_entropy(logits, batch) for logits, _ in branches]
    losses = [taught.loss(logits.log_softmax(1), extra, batch) for logits, _ in branches]
    # Dividing the mean by its count again is how the authors balance the terms.
    total = exchange(ranked_by, losses, kept).sum() / kept
    for _, (error, divergence, noisy_logits) in branches:
        label_loss = generated.loss(noisy_logits.log_softmax(1), extra, batch)
        total = total + IMAGE_WEIGHT * error.mean() + LABEL_WEIGHT * label_loss.mean()
        total = total + DIVERGENCE_WEIGHT * divergence.sum()
    return total


def fit(job: Job, labeler: Network | None, term: LabelTerm) -> Outcome:
    rate = noise_rate(job, labeler)
    first = Branch(job)
    second = Branch(job)
    in_co_teaching = job.settings.variant == "co-teaching"
    taught = term if in_co_teaching else LabelTerm()
    generated = LabelTerm() if in_co_teaching else term

    def loss(outputs: Outputs, batch: Batch) -> Tensor:
        return causal_loss(outputs, batch, kept_now(job, batch, rate), taught, generated)

    classifiers = [*first.network.parameters(), *second.network.parameters()]
    plan = job.plan(classifiers)
    if not job.settings.rules.adaptive:  # SGD could not cope with the terms' scales
        plan = plan._replace(optimizers=(torch.optim.Adam(classifiers, RATE, fused=True),))
    plan = plan.plus(
        torch.optim.Adam([*first.autoencoder.parameters(), *second.autoencoder.parameters()], RATE, fused=True)
    )
    job.fit("classifier", Together(first, second, term), loss, plan, held_out_score(job, first.network), coupled=True)
    return Outcome(first.network, labeler=labeler, part_labels=term.part_labels)


def train(job: Job) -> Outcome:
    return fit(job, labeler_for_rate(job), LabelTerm())
