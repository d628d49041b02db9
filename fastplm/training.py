"""A whole run, from the user's data to the run folder."""

import os
import time
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed

from . import run_folder
from .checkpoints import Checkpoints
from .config import Config
from .data import Data, check_size, prepare
from .defaults import Settings, resolve
from .job import Job, Outcome
from .loaders.backends import check_loader
from .loaders.errors import InputError, check_choice
from .loaders.progress import say
from .methods import METHODS, Trait
from .methods.frozen import train_heads
from .results import evaluate, write_results
from .run import Run
from .runtime import on_every_process, on_main, precision_name, start_accelerator
from .sources import read_splits


def train(data: Any, out: str | Path, *, val: Any = None, test: Any = None, **options: Any) -> Run:
    """Train on `data` and write the run folder `out`. `options` are the fields of `fastplm.config.Config`.

    Each of `data`, `val` and `test` is a folder, a table, tar shards, a data frame or a pair (images, labels).
    An unfinished run in `out` goes on from its last checkpoint.
    """
    for name in options:
        check_choice("option", name, [field.name for field in fields(Config)])
    config, folder = Config(**options), Path(out).expanduser()
    check_loader(config.loader)
    run_folder.check_writable(folder)
    start = time.perf_counter()
    splits = read_splits(data, val, test, config)
    classes = len(splits.train.classes or set(splits.train.labels))
    check_size(splits.train.labels, config)
    accelerator = start_accelerator(config.precision, config.accumulate, config.log_with, folder)
    settings = resolve(config, len(splits.train), gpu=accelerator.device.type == "cuda", classes=classes)
    prepared = prepare(splits, settings, accelerator.device)
    del splits
    if len(set(on_every_process(accelerator, prepared.digest))) > 1:
        raise InputError(
            "The processes found different data. Give every machine the same files, and the same --storage."
        )

    chosen = {**vars(settings), "loader": prepared.train.loader.name, "precision": precision_name(accelerator)}
    origin = str(Path(data).expanduser().absolute()) if isinstance(data, str | os.PathLike) else None
    record = run_folder.make_config(chosen, origin, prepared)
    with ExitStack() as lock:

        def begin() -> bool:
            lock.enter_context(run_folder.claim(folder))
            return run_folder.begin(folder, record)

        if on_main(accelerator, begin):
            _run(folder, settings, record, prepared, accelerator, time.perf_counter() - start)
        else:
            say(f"{folder} already holds this run, finished.")
    return Run(folder)


def _run(
    folder: Path, settings: Settings, record: dict[str, Any], data: Data, accelerator: Accelerator, seconds: float
) -> None:
    _announce(record, data, accelerator)
    accelerator.init_trackers("logs")
    reuse_dir = settings.reuse_dir and Path(settings.reuse_dir).expanduser()
    checkpoints = Checkpoints(accelerator, folder / run_folder.CHECKPOINTS, reuse_dir, run_folder.common_part(record))
    job = Job(settings, accelerator, checkpoints, len(data.classes), data.train, data.val, data.given_transition)
    job.seconds["data"] = seconds
    set_seed(settings.seed)
    try:
        outcome = _train(job)
        audit, metrics = evaluate(job, outcome, data)
        on_main(accelerator, partial(write_results, folder, record, job, outcome, data, audit, metrics))
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()


def _train(job: Job) -> Outcome:
    settings, method = job.settings, METHODS[job.settings.method].load()
    return train_heads(job, method) if settings.on_features and Trait.SHORTCUT not in settings.traits else method(job)


def _announce(record: dict[str, Any], data: Data, accelerator: Accelerator) -> None:
    use = "frozen" if record["freeze"] else "fine-tuned" if record["pretrained"] else "trained from scratch"
    say(
        f"{len(data.train.paths):,} images in {len(data.classes):,} classes. Method {record['method']}, "
        f"{record['schedule']} schedule, {record['epochs']} epochs, batch {record['batch_size']}.\n"
        f"Model {record['model']}, {use}, at {record['image_size']} px. Loader {record['loader']}. "
        f"{accelerator.num_processes} x {accelerator.device.type}, {torch.get_num_threads()} threads, "
        f"{record['precision']}, {'compiled' if record['compile'] else 'not compiled'}."
    )
