"""What each choice of the fast schedule costs or gains: one change at a time, in CPU seconds and accuracy.

    python benches/fast_choices.py mnist DIR --noise pair:0.45
    python benches/fast_choices.py clothing1m DIR --model resnet18.tv_in1k --image-size 64

The choices that were not kept live only here, as patches on the schedule.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from timm.optim import Muon
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from fastplm import job as job_module
from fastplm.console import console
from fastplm.engine.optimizers import fast_plan
from fastplm.job import Job
from fastplm.methods.shared import fast_schedule
from fastplm.methods.shared.fast_schedule import estimate_noise, fit_network
from fastplm.methods.shared.features import embed, embed_with_parts, linear_labeler
from fastplm.methods.shared.part_stages import make_part_labels
from fastplm.models.network import Network
from fastplm.out_of_sample.ridge import Beliefs, Ridge
from fastplm.transition import from_anchors


def start_warm(job: Job, network: Network) -> tuple[Tensor, Tensor]:
    features, part_labels = embed_with_parts(job, network)
    estimate = estimate_noise(features, job.labels, job.classes)
    network.set_head(estimate.weight, estimate.bias)
    return features, part_labels


def cut_real_parts(job: Job, network: Network) -> tuple[Tensor, Tensor]:
    features = embed(job, network)
    return features, make_part_labels(job, linear_labeler(job, network, features), job.images)


def use_anchors(features: Tensor, labels: Tensor, classes: int, given: None, linear: bool) -> Any:
    estimate = estimate_noise(features, labels, classes, given, linear)
    noisy_probs = F.normalize(Ridge(features).fit(Beliefs.certain(labels, classes)).left_out().clamp_min(0), p=1)
    return estimate._replace(transition=from_anchors(noisy_probs, labels))


def start_cold(job: Job, network: Network, *rest: Any) -> None:
    network.load_state_dict(job.network().state_dict())
    fit_network(job, network, *rest)


def use_muon(weights: list[torch.nn.Parameter], lr: float, weight_decay: float, *rest: Any) -> Any:
    return fast_plan(weights, lr, weight_decay, *rest)._replace(optimizers=(Muon(weights, lr, weight_decay),))


def average_weights(job: Job, network: Network, *rest: Any) -> None:
    average = AveragedModel(copy.deepcopy(network), multi_avg_fn=get_ema_multi_avg_fn(0.95), use_buffers=True)
    with network.register_forward_pre_hook(lambda *_: average.update_parameters(network) if network.training else None):
        fit_network(job, network, *rest)
    network.load_state_dict(average.module.state_dict())


def grow_resolution(job: Job, network: Network, *rest: Any) -> None:
    """Three quarters of the side, for the first half of the steps."""

    def shrink(_: Network, inputs: tuple[Tensor]) -> Tensor:
        early = network.training and job.position.epochs < job.settings.epochs / 2
        return F.interpolate(inputs[0], scale_factor=0.75, mode="bilinear") if early else inputs[0]

    with network.register_forward_pre_hook(shrink):
        fit_network(job, network, *rest)


Choice = tuple[dict[str, Any], dict[str, Callable]]
CHOICES: dict[str, Choice] = {
    "The fast schedule": ({}, {}),
    "No part labels (`forward`)": ({"method": "forward"}, {}),
    "No correction (`ce`)": ({"method": "ce"}, {}),
    "T from anchors": ({}, {"estimate_noise": use_anchors}),
    "Muon for AdamW": ({}, {"fast_plan": use_muon}),
    "Weight averaging": ({}, {"fit_network": average_weights}),
}
SCRATCH_CHOICES: dict[str, Choice] = {"Classifier not started from the labeler": ({}, {"fit_network": start_cold})}
PRETRAINED_CHOICES: dict[str, Choice] = {
    "Head started from the ridge solution": ({}, {"embed_with_parts": start_warm}),
    "Five real crops for pooled parts": ({}, {"embed_with_parts": cut_real_parts}),
    "Growing resolution": ({}, {"fit_network": grow_resolution}),
    "Heads only (`--freeze`)": ({"freeze": True}, {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=["mnist", "clothing1m"])
    parser.add_argument("data")
    for flag, kind in {"--noise": str, "--model": str, "--image-size": int, "--seed": int}.items():
        parser.add_argument(flag, type=kind, default=argparse.SUPPRESS)
    given = vars(parser.parse_args())
    dataset = given.pop("dataset")
    data = given.pop("data")
    recipe = import_module(f"fastplm.recipes.{dataset}").RECIPE
    console.quiet = True
    print("| Choice | CPU seconds | Accuracy |\n|---|--:|--:|")
    for name, (options, patches) in (CHOICES | (SCRATCH_CHOICES if dataset == "mnist" else PRETRAINED_CHOICES)).items():
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            for target, replacement in patches.items():
                stack.enter_context(
                    patch.object(job_module if target == "fast_plan" else fast_schedule, target, replacement)
                )
            start = time.process_time()
            run = recipe.train(data, f"{scratch}/run", schedule="fast", cache_dir=scratch, **given, **options)
        print(f"| {name} | {time.process_time() - start:.0f} | {100 * run.metrics['test_accuracy']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
