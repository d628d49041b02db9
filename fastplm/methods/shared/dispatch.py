"""Run a job's method in the form that its schedule and backbone call for."""

from collections.abc import Callable
from importlib import import_module

from ...config.methods import METHODS
from ...job import Job, Outcome
from .heads import train_heads


def run_method(job: Job) -> Outcome:
    settings = job.settings
    method = METHODS[settings.method]
    if method.shortcut and settings.takes_shortcut:
        return _load(method.shortcut)(job)
    if settings.on_features:
        return train_heads(job, _load(method.function))
    return _load(method.function)(job)


def _load(function: str) -> Callable[[Job], Outcome]:
    module, name = function.split(":")
    return getattr(import_module(module, "fastplm.methods"), name)
