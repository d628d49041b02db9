"""Images a second in each kind of training step, as the speed-ups are switched on in turn.

    python benches/steps.py --model resnet18_cifar
    python benches/steps.py --model resnet50 --batch-size 32

The first row is the reference's step, on a batch that never changes. "Waiting" is the share of a labeler step
that our loader adds to the same step on such a batch. Weights and pixels are random: only time is measured.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count, repeat
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from fastplm.engine.runtime import precision_name, start_accelerator
from fastplm.loaders import Batch, RandomCrop, Sampler, build_pack, create_loader
from fastplm.losses import joint_loss, noisy_log_probs
from fastplm.methods.stages import Together, cross_entropy
from fastplm.models.building import create_model, describe
from fastplm.models.network import Network, compile_mode

CLASSES = 10


class Setup(NamedTuple):
    lean: bool = False
    mixed: bool = False
    channels_last: bool = False
    compiled: bool = False


SETUPS = {
    "Reference: float32": Setup(),
    "+ fused SGD, frozen U without gradient": Setup(True),
    "+ mixed precision": Setup(True, True),
    "+ channels-last": Setup(True, True, True),
    "+ compiled": Setup(True, True, True, True),
}


def rate(
    accelerator: Accelerator, module: nn.Module, loss: Callable, batches: Iterator[Batch], fused: bool, seconds: float
) -> float:
    optimizer = torch.optim.SGD(module.parameters(), 1e-4, momentum=0.9, weight_decay=1e-4, fused=fused)
    wrapped, optimizer = accelerator.prepare(nn.Sequential(module), optimizer)

    def step() -> int:
        batch = next(batches)
        torch.compiler.cudagraph_mark_step_begin()
        accelerator.backward(loss(wrapped(batch.images), batch).mean())
        optimizer.step()
        optimizer.zero_grad()
        return len(batch.labels)

    def now() -> float:
        if accelerator.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    for _ in range(5 if accelerator.device.type == "cuda" else 2):
        step()
    images = 0
    start = now()
    while time.perf_counter() - start < seconds:
        images += step()
    return images / (now() - start)


def measure(name: str, setup: Setup, args: argparse.Namespace, cache: str) -> str:
    accelerator = start_accelerator("auto" if setup.mixed else "fp32")
    device = accelerator.device
    card = describe(args.model)
    channels = card.channels
    size = args.image_size or card.image_size
    side, pad = (size, 4) if size <= 32 else (round(size * 256 / 224), 0)
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (16 * args.batch_size, side, side, channels), np.uint8)
    pack = build_pack(pixels, side, channels=channels, storage=args.storage, cache_dir=cache)
    labels = rng.integers(0, CLASSES, len(pack))
    loader = create_loader(pack, labels, args.loader, device=device, mean=card.mean, std=card.std)
    sampler = Sampler(np.tile(pack.usable, 100))
    view = RandomCrop(size, pad)
    fresh = (batch for epoch in count() for batch in loader.batches(sampler.order(epoch), view, args.batch_size))

    layout = torch.channels_last if setup.channels_last else torch.contiguous_format
    batch = next(fresh)
    fixed = repeat(batch._replace(images=batch.images.clone(memory_format=layout)))
    model = create_model(args.model, CLASSES, size, pretrained=False).to(device, memory_format=layout)
    network = Network(model, compile_mode=compile_mode(device, size) if setup.compiled else None)
    u_network = copy.deepcopy(network)
    u_network.model.reset_classifier(CLASSES**2)
    both = Together(network, u_network).to(device)
    transition = torch.full((CLASSES, CLASSES), 0.05, device=device).fill_diagonal_(0.55)

    def joint(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        log_q = noisy_log_probs(outputs[0], transition)
        return joint_loss(log_q, outputs[1].view(-1, CLASSES, CLASSES).sigmoid(), batch.labels, batch.labels[:, None])

    labeler = rate(accelerator, network.train(), cross_entropy, fixed, setup.lean, args.seconds)
    fed = rate(accelerator, network, cross_entropy, fresh, True, args.seconds) if setup.channels_last else None
    u_stage = rate(accelerator, both.train(), joint, fixed, setup.lean, args.seconds)
    u_network.requires_grad_(not setup.lean).eval()
    classifier = rate(accelerator, both, joint, fixed, setup.lean, args.seconds)
    waiting = f"{max(0, 1 - fed / labeler):.0%}" if fed else ""
    return (
        f"| {name} | {precision_name(accelerator)} | {labeler:,.0f} | {u_stage:,.0f} | {classifier:,.0f} | {waiting} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="resnet18_cifar")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--loader", default="auto")
    parser.add_argument("--storage", default="raw")
    parser.add_argument("--seconds", type=float, default=3.0, help="for each cell")
    parser.add_argument("--no-compile", action="store_true")
    args = parser.parse_args()
    print("| Step | Precision | Labeler | U network | Classifier | Waiting |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        for name, setup in SETUPS.items():
            if not (setup.compiled and args.no_compile):
                print(measure(name, setup, args, cache), flush=True)


if __name__ == "__main__":
    main()
