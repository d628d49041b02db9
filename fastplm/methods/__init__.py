"""The methods by name. A method is a function from a `Job` to an `Outcome`, one for each schedule."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ..job import Job, Outcome


class Method(NamedTuple):
    module: str
    summary: str


METHODS = {
    "plm": Method("plm", "Loss correction that must also explain part labels (Zhao et al., CVPR 2024)"),
    "forward": Method("forward", "Loss correction with an estimated transition matrix (Patrini et al., CVPR 2017)"),
    "ce": Method("ce", "Plain cross-entropy on the given labels"),
}


def find_method(name: str, schedule: str) -> Callable[["Job"], "Outcome"]:
    return getattr(import_module(f".{METHODS[name].module}", __name__), schedule)
