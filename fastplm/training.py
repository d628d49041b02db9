"""A whole run, from the user's data to the run folder."""

import os
import time
from contextlib import nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed

from . import run_folder
from .audit import Audit, audit_labels, f1_score
from .config import Config
from .data import Data, check_classes, prepare
from .defaults import Settings, resolve
from .job import Job, Outcome
from .loaders.backends import check_loader
from .loaders.errors import check_choice
from .loaders.progress import say
from .methods import find_method
from .models import save_model
from .report import write_report
from .run import Run
from .runtime import precision_name, start_accelerator
from .sources import read_splits
from .spreadsheet import write_csv
from .transition import true_class_posterior


def train(data: Any, out: str | Path, *, val: Any = None, test: Any = None, **options: Any) -> Run:
    """Train on `data` and write the run folder `out`. `options` are the fields of `fastplm.config.Config`.

    Each of `data`, `val` and `test` is a folder, a table, tar shards, a data frame or a pair (images, labels).
    """
    for name in options:
        check_choice("option", name, [field.name for field in fields(Config)])
    config, folder = Config(**options), Path(out).expanduser()
    check_loader(config.loader)
    run_folder.check_writable(folder)
    start = time.perf_counter()
    splits = read_splits(data, val, test, config)
    check_classes(set(splits.train.labels))
    accelerator = start_accelerator(config.precision, config.accumulate, config.log_with, folder)
    settings = resolve(config, len(splits.train), gpu=accelerator.device.type == "cuda")
    prepared = prepare(splits, settings, accelerator.device)

    chosen = {**asdict(settings), "loader": prepared.train.loader.name, "precision": precision_name(accelerator)}
    origin = str(Path(data).expanduser().absolute()) if isinstance(data, str | os.PathLike) else None
    record = run_folder.make_config(chosen, origin, prepared.fingerprint)
    with run_folder.claim(folder) if accelerator.is_main_process else nullcontext():
        if run_folder.is_finished(folder, record):
            say(f"{folder} already holds this run, finished.")
            return Run(folder)
        if accelerator.is_main_process:
            run_folder.write_json(folder / run_folder.CONFIG, record)
        _announce(record, prepared, accelerator)
        accelerator.init_trackers("logs")
        job = Job(settings, accelerator, len(prepared.classes), prepared.train, prepared.val)
        job.seconds["data"] = time.perf_counter() - start
        set_seed(settings.seed)
        outcome = find_method(settings.method, settings.schedule)(job)
        with job.timed("evaluation"):
            audit, metrics = _evaluate(job, outcome, prepared)
        if accelerator.is_main_process:
            with job.timed("writing"):
                _write_results(folder, settings, prepared, outcome, audit)
                write_report(folder / "report.html", record, metrics, prepared, audit, outcome.part_labels)
            run_folder.write_json(folder / run_folder.METRICS, metrics)
    for tracker in accelerator.trackers:
        tracker.finish()
    accelerator.wait_for_everyone()
    return Run(folder)


def _announce(record: dict[str, Any], data: Data, accelerator: Accelerator) -> None:
    use = "frozen" if record["freeze"] else "fine-tuned" if record["pretrained"] else "trained from scratch"
    say(
        f"{len(data.train.paths):,} images in {len(data.classes):,} classes. Method {record['method']}, "
        f"{record['schedule']} schedule, {record['epochs']} epochs, batch {record['batch_size']}.\n"
        f"Model {record['model']}, {use}, at {record['image_size']} px. Loader {record['loader']}. "
        f"{accelerator.num_processes} x {accelerator.device.type}, {torch.get_num_threads()} threads, "
        f"{record['precision']}, {'compiled' if record['compile'] else 'not compiled'}."
    )


def _evaluate(job: Job, outcome: Outcome, data: Data) -> tuple[Audit, dict[str, Any]]:
    network, posterior = outcome.network.eval(), outcome.posterior
    if posterior is None:
        posterior = job.scan(network, job.images, title="scoring labels").softmax(1)
        if outcome.transition is not None:
            posterior = true_class_posterior(posterior, outcome.transition.T[job.labels], job.labels)
    audit = audit_labels(posterior, outcome.transition, job.labels)
    metrics: dict[str, Any] = {}
    for name, split in (("test", data.test), ("val", data.val)):
        if split:
            right = job.scan(
                network, job.plain(split), measure=lambda z, batch: z.argmax(1) == batch.labels, title=name
            )
            metrics[f"{name}_accuracy"] = int(right.sum()) / len(right)
    if data.true_labels is not None:
        wrong = data.true_labels != data.train.labels
        metrics |= {"planted_noise_rate": float(wrong.mean()), "suspect_f1": f1_score(audit.suspect, wrong)}
    return audit, metrics | {
        "estimated_noise_rate": audit.noise_rate,
        "images": len(audit.suspect),
        "suspects": int(audit.suspect.sum()),
        "skipped": len(data.skipped),
        "classes": data.classes,
        "seconds": job.seconds,
        "history": job.history,
    }


def _write_results(folder: Path, settings: Settings, data: Data, outcome: Outcome, audit: Audit) -> None:
    save_model(outcome.network.model, folder / "model", data.classes, settings.image_size, settings.stored_side)
    labels = audit.table(data.train.paths, data.train.labels, data.classes)
    for name in ("labels.csv", "labels.parquet"):
        run_folder.write_table(folder / name, labels)
    write_csv(folder / "skipped.csv", ["path", "reason"], data.skipped)
    rows = ([name, *row.tolist()] for name, row in zip(data.classes, audit.transition, strict=True))
    write_csv(folder / "transition.csv", ["true class", *data.classes], rows)
