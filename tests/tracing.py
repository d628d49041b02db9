"""Run a method and record what its losses saw and did."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from accelerate.utils import recursively_apply

import fastplm
from fastplm import training
from fastplm.engine.runtime import start_accelerator
from fastplm.job import Job


class Step(NamedTuple):
    outputs: Any
    """Of the stage's module."""
    pulls: Any
    """The loss's gradient on each of them, in the same structure."""
    batch: Any
    loss: torch.Tensor
    epoch: int


class TracedStage(NamedTuple):
    module: torch.nn.Module
    loss: Any
    extras: list
    steps: list[Step]
    job: Job


@dataclass
class Trace:
    true_labels: torch.Tensor
    stages: dict[str, TracedStage] = field(default_factory=dict)
    outcome: Any = None

    @property
    def job(self):
        """As the method got it."""
        return list(self.stages.values())[-1].job

    def steps(self, stage="classifier"):
        return self.stages[stage].steps

    def last_epoch(self, stage="classifier"):
        return [step for step in self.steps(stage) if step.epoch == self.steps(stage)[-1].epoch]


def pull_on(loss, values):
    if not values.requires_grad:
        return torch.zeros_like(values)
    return torch.autograd.grad(loss, values, retain_graph=True, materialize_grads=True)[0]


def trace_run(images, labels, true_labels, out, **options):
    trace = Trace(torch.as_tensor(true_labels))
    real_fit = Job.fit
    real_evaluate = training.evaluate

    def fit(job, name, module, loss, *arguments, **hooks):
        stage = trace.stages[name] = TracedStage(module, loss, hooks.get("extras"), [], job)

        def recorded(outputs, batch):
            value = loss(outputs, batch).mean()
            pulls = recursively_apply(lambda values: pull_on(value, values), outputs)
            kept = recursively_apply(torch.Tensor.detach, outputs)
            stage.steps.append(Step(kept, pulls, batch, value.detach(), job.position.epoch))
            return value

        real_fit(job, name, module, recorded, *arguments, **hooks)

    def evaluate(job, outcome, data):
        trace.outcome = outcome
        return real_evaluate(job, outcome, data)

    with patch.object(Job, "fit", fit), patch.object(training, "evaluate", evaluate):
        fastplm.train(images if labels is None else (images, labels), out, **options)
    start_accelerator()  # a run leaves no state behind, and some checks go on to scan with its job
    return trace
