"""Messages and progress bars, on standard error and from the first process only."""

import os
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

LINE_SECONDS = 30

console = Console(stderr=True, markup=False, emoji=False, highlight=False, quiet=os.environ.get("RANK", "0") != "0")


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


class LoggedProgress(Progress):
    """A log file shows no bar, so it gets a line now and then."""

    def __init__(self) -> None:
        super().__init__(console=console, disable=True)
        self._said_at = time.monotonic()

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        self._say_if_due()

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        self._say_if_due()

    def _say_if_due(self) -> None:
        if time.monotonic() - self._said_at >= LINE_SECONDS:
            self._said_at = time.monotonic()
            task = self.tasks[0]
            left = "" if task.time_remaining is None else f", {task.time_remaining:,.0f} s left"
            say(f"{task.description}: {task.percentage:.0f}%{left}")


def progress_bar(shown: bool = True) -> Progress:
    if shown and not (console.is_terminal or console.is_jupyter):
        return LoggedProgress()
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not shown,
    )
