"""What the user asked of `accelerate launch` or torchrun, and how many cores that leaves this process.

Both launchers export their own defaults, such as OMP_NUM_THREADS=1, in the variables that a user would set. Only the
launcher's command line and first environment tell the two apart.
"""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import joblib
import psutil

from ..errors import InputError

LAUNCHERS = {"accelerate", "accelerate-launch", "accelerate.commands.launch", "torchrun", "torch.distributed.run"}


class Launcher(NamedTuple):
    arguments: list[str]
    environment: Mapping[str, str]

    def was_given(self, option: str) -> bool:
        """`option` is spelt with underscores. Launchers take hyphens too."""
        return any(argument.partition("=")[0].replace("-", "_") == f"__{option}" for argument in self.arguments)


@cache
def find_launcher() -> Launcher | None:
    try:
        parent = psutil.Process(os.getppid())
        arguments = parent.cmdline()
        if any(word in LAUNCHERS or Path(word).stem in LAUNCHERS for word in arguments[:4]):
            return Launcher(arguments, parent.environ())
    except psutil.Error:  # another user's process, such as a scheduler's
        pass
    return None


def users_variable(name: str, launcher_option: str) -> str | None:
    """An environment variable, unless only a launcher's default has set it."""
    launcher = find_launcher()
    if launcher is None or launcher.was_given(launcher_option):
        return os.environ.get(name)
    return launcher.environment.get(name)


def users_threads() -> int | None:
    """The threads for each process, if the user has set OMP_NUM_THREADS."""
    text = users_variable("OMP_NUM_THREADS", "num_cpu_threads_per_process")
    if not text:
        return None
    outermost = text.partition(",")[0].strip()  # OpenMP takes a number for each level of nesting
    if not outermost.isdecimal() or int(outermost) < 1:
        raise InputError(f"OMP_NUM_THREADS must be a whole number of at least 1, not {text!r}.")
    return int(outermost)


def usable_cores() -> int:
    """For a pool of decoders: the cores that this process may run on, up to the user's OMP_NUM_THREADS."""
    cores = joblib.cpu_count()
    return min(cores, users_threads() or cores)
