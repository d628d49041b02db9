import errno
import itertools
import os
import shutil
import signal

import pytest
import torch

import fastplm
from fastplm import InputError, training
from fastplm.engine import scanning
from fastplm.engine.loop import Loop
from fastplm.methods import METHODS

OPTIONS = {"model": "lenet5", "epochs": 5, "batch_size": 16, "schedule": "paper", "checkpoint_seconds": 0}
STEPS_PER_EPOCH = 3
SURVEY_STEPS = 4


class Killed(BaseException):
    pass


@pytest.fixture
def few(digits):
    return tuple(values[digits[1] < 3][:60] for values in digits)


@pytest.fixture
def at_steps(monkeypatch):
    """Calls `action(step number, loop)` before every training step from now on."""
    step = Loop.step

    def install(action):
        numbers = itertools.count(1)
        monkeypatch.setattr(Loop, "step", lambda loop, batch: (action(next(numbers), loop), step(loop, batch))[1])

    return install


def every(period):
    def kill(number, _):
        if number % period == 0:
            raise Killed

    return kill


def contents(run):
    files = [(run.folder / name).read_bytes() for name in ("model/model.safetensors", "labels.csv", "transition.csv")]
    return files, run.metrics["history"]


def train_through_kills(*arguments, **options):
    for kills in range(200):
        try:
            return fastplm.train(*arguments, **options), kills
        except Killed:
            pass
    raise AssertionError("the run makes no progress")


CASES = [{"method": name} for name in METHODS] + [
    {"schedule": "fast"},
    {"accumulate": 2, "balanced": True},
    {"crops": "random", "u_form": "factored"},
    {"method": "nested", "variant": "co-teaching"},
    {"loader": "dali"},
    {"loader": "ffcv", "method": "ce"},
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, few, at_steps, require, case):
    require(case.get("loader", "torch"))
    whole = fastplm.train(few, tmp_path / "whole", **{**OPTIONS, **case, "checkpoint_seconds": 120})
    at_steps(every(9))
    broken, kills = train_through_kills(few, tmp_path / "broken", **{**OPTIONS, **case})
    assert kills > 0 and contents(broken) == contents(whole)
    assert not (broken.folder / "checkpoints").exists()


@pytest.mark.parametrize("options", [{}, {"freeze": False, "epochs": 3}], ids=["default", "fine-tuned"])
def test_killed_rounds_end_as_unbroken_ones(tmp_path, digits, backbone, at_steps, monkeypatch, options):
    monkeypatch.setattr("fastplm.methods.shared.budget.MAX_EPOCHS", 3)
    data = (digits[0][:220], digits[1][:220])
    options = {"model": backbone, "image_size": 32, "method": "forward", "epochs": 1, **options}
    whole = fastplm.train(data, tmp_path / "whole", **options)
    at_steps(every(3))
    broken, kills = train_through_kills(data, tmp_path / "broken", checkpoint_seconds=0, **options)
    assert kills > 1 and contents(broken) == contents(whole) and "first_half" in str(whole.metrics["history"])


def test_a_long_pass_goes_on_from_its_last_piece(tmp_path, digits, backbone, monkeypatch):
    options, data = (
        {"model": backbone, "image_size": 32, "epochs": 1, "freeze": True},
        (digits[0][:300], digits[1][:300]),
    )
    monkeypatch.setitem(scanning.PIECE, "cpu", 64)
    whole, passes, infer = fastplm.train(data, tmp_path / "whole", **options), itertools.count(1), scanning.infer
    monkeypatch.setattr(scanning, "infer", lambda *given: every(5)(next(passes), None) or infer(*given))
    monkeypatch.setattr(scanning, "WORTH_KEEPING", 0)
    broken, kills = train_through_kills(data, tmp_path / "broken", **options)
    assert kills == 2 and contents(broken) == contents(whole)


def test_ctrl_c_saves_the_very_step(tmp_path, few, at_steps):
    options, handler, steps = (
        {**OPTIONS, "method": "ce", "checkpoint_seconds": 999},
        signal.getsignal(signal.SIGINT),
        [],
    )
    at_steps(lambda number, _: steps.append(number) or (number == 9 and signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        fastplm.train(few, tmp_path, **options)
    assert len(steps) == 9 and signal.getsignal(signal.SIGINT) is handler
    with pytest.raises(InputError, match="did not finish"):
        fastplm.load(tmp_path)
    fastplm.train(few, tmp_path, **options)
    assert len(steps) == SURVEY_STEPS + 5 * STEPS_PER_EPOCH


def test_changed_settings_or_data_are_named_but_copied_files_resume(tmp_path, write_folders, at_steps):
    data = write_folders(tmp_path / "data", {"a": 30, "b": 30})
    at_steps(every(9))
    with pytest.raises(Killed):
        fastplm.train(data, tmp_path / "run", **OPTIONS)
    with pytest.raises(InputError, match=r"unfinished run that differs in lr \(0.01, now 0.02\).*delete"):
        fastplm.train(data, tmp_path / "run", lr=0.02, **OPTIONS)
    copied = shutil.copytree(data, tmp_path / "on another machine")
    shutil.copy(data / "b" / "0.png", data / "a" / "0.png")
    with pytest.raises(InputError, match="differs in the data"):
        fastplm.train(data, tmp_path / "run", **OPTIONS)
    assert train_through_kills(copied, tmp_path / "run", **OPTIONS)[0].metrics["images"] == 60


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("during", ["checkpoint", "results"])
def test_a_full_disk_loses_nothing(tmp_path, few, monkeypatch, at_steps, during):
    whole = fastplm.train(few, tmp_path / "whole", **OPTIONS)
    with monkeypatch.context() as patch:
        if during == "results":
            patch.setattr(training, "write_report", no_space)
        else:
            at_steps(lambda number, _: number == 20 and patch.setattr(os, "fsync", no_space))
        with pytest.raises(InputError, match=r"No space left.*intact"):
            fastplm.train(few, tmp_path / "run", **OPTIONS)
    assert not list((tmp_path / "run" / "checkpoints").glob("*.partial"))
    assert contents(fastplm.train(few, tmp_path / "run", **OPTIONS)) == contents(whole)


def test_weights_that_are_not_finite_are_never_saved(tmp_path, few, at_steps):
    whole = fastplm.train(few, tmp_path / "whole", **OPTIONS)
    at_steps(lambda number, loop: number == SURVEY_STEPS + 8 and next(loop.learner.parameters()).data.fill_(torch.nan))
    with pytest.raises(InputError, match="not finite in epoch 3 of labeler"):
        fastplm.train(few, tmp_path / "run", **OPTIONS)
    assert contents(fastplm.train(few, tmp_path / "run", **OPTIONS)) == contents(whole)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_someone_elses_run_executes_nothing(tmp_path, few, at_steps, small_run):
    at_steps(every(4))
    with pytest.raises(Killed):
        fastplm.train(few, tmp_path / "run", **OPTIONS)
    torch.save(Payload(tmp_path / "ran"), next((tmp_path / "run" / "checkpoints").glob("*.pt")))
    with pytest.raises(InputError, match="not a checkpoint"):
        fastplm.train(few, tmp_path / "run", **OPTIONS)
    model = shutil.copytree(small_run.folder, tmp_path / "theirs") / "model"
    (model / "model.safetensors").unlink()
    torch.save(Payload(tmp_path / "ran"), model / "pytorch_model.bin")
    with pytest.raises(InputError, match="Cannot open the model"):
        fastplm.load(model.parent).predict(few[0])
    assert not (tmp_path / "ran").exists()
