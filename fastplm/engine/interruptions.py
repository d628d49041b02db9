"""Hold back Ctrl-C and SIGTERM until the loop has saved, and let all processes agree on when that is."""

import signal
import threading
from typing import Any, Self

import torch
from accelerate import Accelerator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
GPU_POLL_STEPS = 16  # agreeing makes the host wait for the device


class Interruptions:
    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self._caught = self._agreed = self._polls = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # A shell starts its background jobs with Ctrl-C ignored.
            heard = [number for number in STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
            self._handlers = {number: signal.signal(number, self._catch) for number in heard}
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._release()
        if kind is None and self._caught:
            signal.raise_signal(self._caught)

    def _catch(self, number: int, _: object) -> None:
        # A launcher passes on the Ctrl-C that its workers got too, so only a lone process stops at a second one.
        if self._caught and self.accelerator.num_processes == 1:
            self._agreed = number
            self.deliver()
        self._caught = number

    def _release(self) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def poll(self, due: bool, now: bool = False) -> bool:
        """Whether to save: because a checkpoint is `due` on any process, or one of them has caught a signal."""
        accelerator = self.accelerator
        self._polls += 1
        if accelerator.num_processes == 1:
            self._agreed = self._caught
        elif now or accelerator.device.type == "cpu" or self._polls % GPU_POLL_STEPS == 0:
            wishes = accelerator.gather(torch.tensor([[due, self._caught]], device=accelerator.device))
            due, self._agreed = wishes.amax(0).tolist()
        else:
            return False
        return bool(due or self._agreed)

    def deliver(self) -> None:
        """Give the agreed signal to the program's own handler."""
        number = self._agreed
        self._agreed = 0
        if number:
            self._caught = 0
            self._release()
            signal.raise_signal(number)
