"""CausalNL (Yao et al., NeurIPS 2021): Co-teaching, while each network's class must also generate image and label."""

import torch
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from .co_teaching import exchange, kept_now
from .estimates import noise_rate
from .generative import RATE, Autoencoder, Explanation, squared_error
from .stages import LabelTerm, Together, cross_entropy, held_out_score

Outputs = tuple[tuple[Tensor, Explanation], tuple[Tensor, Explanation], Tensor]


class Branch(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.network, self.autoencoder = job.network(), Autoencoder(job, squared_error)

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
        total = total + 0.1 * error.mean() + 0.1 * label_loss.mean() + 0.02 * divergence.sum()
    return total


def train(job: Job, term: LabelTerm | None = None) -> Outcome:
    rate, first, second = noise_rate(job), Branch(job), Branch(job)
    plain, term = LabelTerm(), term or LabelTerm()
    terms = (term, plain) if job.settings.variant == "co-teaching" else (plain, term)

    def loss(outputs: Outputs, batch: Batch) -> Tensor:
        return causal_loss(outputs, batch, kept_now(job, batch, rate), *terms)

    classifiers = [*first.network.parameters(), *second.network.parameters()]
    plan = job.plan(classifiers)
    if job.settings.schedule == "paper":  # SGD could not cope with the terms' scales
        plan = plan._replace(optimizers=(torch.optim.Adam(classifiers, RATE, fused=True),))
    plan = plan.plus(
        torch.optim.Adam([*first.autoencoder.parameters(), *second.autoencoder.parameters()], RATE, fused=True)
    )
    job.fit("classifier", Together(first, second, term), loss, plan, held_out_score(job, first.network), coupled=True)
    return Outcome(first.network)
