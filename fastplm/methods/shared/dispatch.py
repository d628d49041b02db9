"""Run a job's method in the form that its schedule and backbone call for. Every form judges the labels alike."""

from collections.abc import Callable
from importlib import import_module

from ...config.methods import METHODS
from ...job import Job, Outcome
from .heads import train_heads
from .survey import train_beside_survey


def run_method(job: Job) -> Outcome:
    settings = job.settings
    method = METHODS[settings.method]
    if method.shortcut and settings.takes_shortcut:
        return _load(method.shortcut)(job)
    if settings.on_features:
        return train_heads(job, _load(method.function))
    return train_beside_survey(job, _load(method.function))


def _load(function: str) -> Callable[[Job], Outcome]:
    module, name = function.split(":")
    return getattr(import_module(module, "fastplm.methods"), name)
