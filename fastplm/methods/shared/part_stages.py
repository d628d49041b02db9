"""PLM's stages 2 and 3: the part labels, and the network for U."""

import copy
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from ...engine.feeds import Feed, ImageFeed
from ...job import Job
from ...loaders import Batch, FiveCrop, RandomParts
from ...losses import joint_loss
from ...models.activation_maps import label_emphasized
from ...models.network import Network
from ...parts import label_parts
from ..stages import LabelTerm, Together
from .u_table import UTable

CROPS = {"uniform": FiveCrop, "random": RandomParts}


class Parts(LabelTerm):
    """The joint loss, with a network for U."""

    part_labels: Tensor

    def __init__(self, network: Network, part_labels: Tensor, table: UTable | None) -> None:
        """The network has C * C outputs; or with a `table`, C offsets to it."""
        super().__init__()
        self.network = network
        self.part_labels = part_labels
        self.table = table
        self.weight = 1.0

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def loss(self, log_q: Tensor, outputs: Tensor, batch: Batch, label_loss: Tensor | None = None) -> Tensor:
        return self.loss_against(self.part_labels[batch.indices], log_q, outputs, batch.labels, label_loss)

    def loss_against(
        self, part_labels: Tensor, log_q: Tensor, outputs: Tensor, labels: Tensor, label_loss: Tensor | None = None
    ) -> Tensor:
        if self.table is None:
            u = outputs.unflatten(1, (log_q.shape[1], -1)).sigmoid()
            u_rows = None
        else:
            u, u_rows = self.table(outputs, log_q)
        return joint_loss(log_q, u, labels, part_labels, part_weight=self.weight, label_loss=label_loss, u_rows=u_rows)


class BeforeThaw(nn.Module):
    """While only U's last layer learns, the two backbones are equal, and one pass serves both."""

    def __init__(self, network: Network, parts: Parts) -> None:
        super().__init__()
        self.network = network
        self.parts = parts

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.network.maps(images)
        return self.network.model.forward_head(maps), self.parts.network.model.forward_head(maps)


def epochs_before_thaw(epochs: int) -> int:
    return 11 if epochs == 50 else epochs // 5  # the authors' code thaws after epoch 10, counted from 0


def make_part_labels(job: Job, labeler: Network, images: Feed) -> Tensor:
    """[N, 5], or [N, 2] for emphasized crops."""
    settings = job.settings
    assert isinstance(images, ImageFeed)
    if settings.crops == "emphasized":
        label = partial(label_emphasized, labeler, area=settings.part_side**2)
    else:
        label = partial(label_parts, labeler)
        images = ImageFeed(images.loader, CROPS[settings.crops](settings.image_size, settings.part_side))
    job.checkpoints.depend_on(settings.crops, settings.part_side)
    with job.timed("part_labels"):
        return job.scan(label, images, "part labels", shared="part-labels")


def train_parts(job: Job, labeler: Network) -> Parts:
    """The joint loss, with its U trained and frozen."""
    _, parts = train_u_network(job, labeler)
    return parts


def train_u_network(job: Job, labeler: Network) -> tuple[Network, Parts]:
    """Two copies of the labeler learn the joint loss: the network for the noisy posterior, and the one for U."""
    part_labels, held_part_labels = _label_all_parts(job, labeler)
    noisy_network = copy.deepcopy(labeler)
    parts = _untrained_parts(job, labeler, part_labels)
    both = Together(noisy_network, parts)
    u_head = [*parts.network.head.parameters(), *(parts.table.parameters() if parts.table else ())]
    in_u_head = set(u_head)
    others = [weight for weight in both.parameters() if weight.requires_grad and weight not in in_u_head]
    before_thaw, after_thaw = job.plan(u_head, others).split(epochs_before_thaw(job.settings.epochs))

    def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        return parts.loss(outputs[0].log_softmax(1), outputs[1], batch)

    def held_out_loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        log_q = outputs[0].log_softmax(1)
        if held_part_labels is None:
            return F.nll_loss(log_q, batch.labels, reduction="none")
        return parts.loss_against(held_part_labels[batch.indices], log_q, outputs[1], batch.labels)

    job.checkpoints.depend_on(job.settings.u_form)
    with job.timed("u_network"):
        nn.ParameterList(others).requires_grad_(False)
        job.fit("u_network", BeforeThaw(noisy_network, parts), loss, before_thaw, shared="u-head")
        for own, shared in zip(parts.network.buffers(), noisy_network.buffers(), strict=True):
            own.copy_(shared)  # batch-norm statistics, which move even before the thaw
        nn.ParameterList(others).requires_grad_(True)
        job.fit("u_network", both, loss, after_thaw, lambda: -job.held_out_mean(both, held_out_loss), shared="u")
    parts.network.fix()
    parts.weight = job.settings.part_weight
    return noisy_network, parts.requires_grad_(False)


def _label_all_parts(job: Job, labeler: Network) -> tuple[Tensor, Tensor | None]:
    """The part labels of `job.images` and of `job.held_images`. Stored features of trusted images have none."""
    if job.stored_part_labels is not None:
        return job.stored_part_labels, None if job.trusted else job.stored_part_labels
    part_labels = make_part_labels(job, labeler, job.images)
    return part_labels, make_part_labels(job, labeler, job.held_images) if job.trusted else part_labels


def _untrained_parts(job: Job, labeler: Network, part_labels: Tensor) -> Parts:
    network = copy.deepcopy(labeler)
    if job.settings.u_form == "factored":
        network.reset_head(job.classes, zero=True)
        return Parts(network, part_labels, UTable(job.labels, part_labels, job.classes))
    network.reset_head(job.classes**2)
    return Parts(network, part_labels, None)
