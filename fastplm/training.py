"""A whole run, from the user's data to the run folder."""

import time
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from safetensors import SafetensorError

from .config import Config
from .config.defaults import Workload, choose_model, resolve
from .config.model_card import ModelCard
from .config.settings import Settings
from .console import say
from .data.limits import check_size
from .data.preparation import prepare
from .data.splits import Data
from .engine.callers_process import borrowed_process
from .engine.checkpoints import Checkpoints
from .engine.journal import Journal
from .engine.launch_options import with_launched_compiler
from .engine.processes import on_every_process, on_main
from .engine.runtime import precision_name, start_accelerator
from .errors import InputError, check_choice
from .job import Job, Outcome
from .loaders.backends import check_loader
from .methods.shared.dispatch import run_method
from .models.building import check_model, describe
from .report.catalogue import Catalogue
from .report.offline import write_report
from .runs import folder as run_folder
from .runs.decisions import follow_corrections
from .runs.evaluation import Evaluation, evaluate
from .runs.identity import common_part, describe_origin, describe_run, differences
from .runs.map_figure import COLUMNS
from .runs.maps import compute_maps
from .runs.results import write_results
from .runs.run import Run
from .sources import Splits, read_splits
from .sources.corrections import Decision, adopt_unlabelled, read_corrections
from .sources.overview import describe_splits


def train(data: Any, out: str | Path, *, val: Any = None, test: Any = None, **options: Any) -> Run:
    """Train a classifier on labels that are partly wrong, and list the wrong ones.

    Args:
        data: A folder, a table, tar shards, a data frame, a data set, or a pair (images, labels). A review's
            corrections.csv stands for the data, settings, `val` and `test` of the run that was reviewed.
        out: The run folder to write. An unfinished run there goes on from its last checkpoint.
        val: Data with trusted labels, to choose epochs on in place of a tenth of `data`.
        test: Data that is only scored.
        **options: The fields of `fastplm.config.Config`, which are also the options of `fastplm train`.

    Returns:
        The finished run.

    Raises:
        InputError: The data or the options are at fault. The message names the cause.
    """
    for name in options:
        check_choice("option", name, [field.name for field in fields(Config)])
    data, val, test, options = follow_corrections(data, val, test, options)
    config = with_launched_compiler(Config(**options))
    folder = Path(out).expanduser()
    check_loader(config.loader)
    run_folder.check_writable(folder)
    with borrowed_process():
        _train(data, val, test, config, folder, describe_origin(data, val, test, options))
    return Run(folder)


def read_data(data: Any, val: Any, test: Any, config: Config) -> tuple[Splits, dict[str, Decision]]:
    decisions = read_corrections(Path(config.corrections).expanduser()).decisions if config.corrections else {}
    splits = adopt_unlabelled(read_splits(data, val, test, config), decisions)
    say(describe_splits(splits))
    if decisions:
        say(f"Applying {len(decisions):,} decisions from {config.corrections}.")
    check_size(splits.train.labels, config)
    return splits, decisions


def _train(data: Any, val: Any, test: Any, config: Config, folder: Path, origin: dict[str, Any]) -> None:
    start = time.perf_counter()
    splits, decisions = read_data(data, val, test, config)
    accelerator = start_accelerator(config.precision, config.accumulate, config.log_with, folder)
    settings, card = choose_settings(config, splits, gpu=accelerator.device.type == "cuda")
    if config.model is not None:
        with accelerator.local_main_process_first():  # one download per machine
            check_model(settings.model, settings.image_size, settings.pretrained)
    prepared = prepare(splits, settings, card, accelerator.device, decisions)
    del splits  # millions of names take gigabytes
    if len(set(on_every_process(accelerator, prepared.digest))) > 1:
        raise InputError(
            "The processes found different data. Give every machine the same files, and the same --storage."
        )

    record = describe_run(settings, precision_name(accelerator), origin, prepared)
    with ExitStack() as lock:

        def claim_and_begin() -> bool:
            lock.enter_context(run_folder.claim(folder))
            return run_folder.begin(folder, record, lambda stored: differences(stored, record, settings))

        if on_main(accelerator, claim_and_begin):
            _run(folder, settings, record, prepared, accelerator, data_seconds=time.perf_counter() - start)
        else:
            say(f"{folder} already holds this run, finished.")


def choose_settings(config: Config, splits: Splits, gpu: bool) -> tuple[Settings, ModelCard]:
    card = describe(choose_model(config))
    classes = len(splits.train.classes or set(splits.train.labels))
    return resolve(config, card, Workload(len(splits.train), classes, gpu)), card


def _run(
    folder: Path, settings: Settings, record: dict[str, Any], data: Data, accelerator: Accelerator, data_seconds: float
) -> None:
    _announce(record, accelerator)
    reuse_dir = Path(settings.reuse_dir).expanduser() if settings.reuse_dir else None
    journal = Journal(Checkpoints(accelerator, folder / run_folder.CHECKPOINTS, reuse_dir, common_part(record)))
    journal.seconds["data"] = data_seconds
    job = Job.on_images(settings, accelerator, journal, len(data.classes), data.train, data.val, data.given_transition)
    set_seed(settings.seed)
    accelerator.init_trackers("logs")
    try:
        outcome = run_method(job)
        found = evaluate(job, outcome, data)
        on_main(accelerator, lambda: _write(folder, record, job, outcome, data, found))
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()


def _write(folder: Path, record: dict[str, Any], job: Job, outcome: Outcome, data: Data, found: Evaluation) -> None:
    try:
        with job.timed("writing"):
            maps = compute_maps(job, outcome, found.audit.most_suspect(COLUMNS))
            labels, images = write_results(folder, record["data"], job.settings, outcome.network, data, found, maps)
            catalogue = Catalogue(data.classes, labels, found.issues, images)
            write_report(folder, record, catalogue, data, found, outcome.part_labels, maps)
        run_folder.finish(folder, found.metrics)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot write the results in {folder}: {getattr(error, 'strerror', None) or error}. "
            "The checkpoints are intact; once that is fixed, give the same command again."
        ) from error


def _announce(record: dict[str, Any], accelerator: Accelerator) -> None:
    if record["adapt"]:
        use = "frozen at first"
    elif record["freeze"]:
        use = "frozen"
    elif record["pretrained"]:
        use = "fine-tuned"
    else:
        use = "trained from scratch"
    say(
        f"Method {record['method']}, "
        f"{record['schedule']} schedule, {record['epochs']} epochs, batch {record['batch_size']}.\n"
        f"Model {record['model']}, {use}, at {record['image_size']} px. Loader {record['loader']}. "
        f"{accelerator.num_processes} x {accelerator.device.type}, {torch.get_num_threads()} threads, "
        f"{record['precision']}, {'compiled' if record['compile'] else 'not compiled'}."
    )
