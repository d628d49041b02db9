"""Score a method's outcome, and write it to the run folder. Only here are test labels and true labels read."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from . import run_folder
from .audit import Audit, audit_labels, f1_score
from .data import Data, Split
from .job import Job, Outcome
from .loaders.errors import InputError
from .map_figure import COLUMNS, compute_maps
from .methods.stages import judge_labels
from .models import save_model
from .report import write_report
from .spreadsheet import write_csv
from .transition import matrix_error


def evaluate(job: Job, outcome: Outcome, data: Data) -> tuple[Audit, dict[str, Any]]:
    network, partner = outcome.network.eval(), outcome.partner

    def accuracy(classify: Callable[[Tensor], Tensor], split: Split, name: str) -> float:
        right = job.scan(
            classify, job.plain(split), name, measure=lambda logits, batch: logits.argmax(1) == batch.labels
        )
        return int(right.sum()) / len(right)

    with job.timed("evaluation"):
        verdict = outcome.verdict or judge_labels(job, network, outcome.transition)
        audit = audit_labels(verdict, outcome.transition, job.labels, job.classes)
        splits = {"test": data.test, "val": data.val}
        metrics: dict[str, Any] = {
            f"{name}_accuracy": accuracy(network, split, name) for name, split in splits.items() if split
        }
        if partner and data.test:
            metrics["pair_test_accuracy"] = accuracy(
                lambda images: network(images) + partner(images), data.test, "pair"
            )
    if data.planted:
        wrong = data.planted.true_labels != data.train.labels
        metrics |= {
            "planted_noise_rate": float(wrong.mean()),
            "suspect_f1": f1_score(audit.suspect, wrong),
            "transition_error": matrix_error(audit.transition, data.planted.transition),
        }
    return audit, metrics | {
        "estimated_noise_rate": audit.noise_rate,
        "images": len(audit.suspect),
        "suspects": int(audit.suspect.sum()),
        "skipped": len(data.skipped),
        "classes": data.classes,
        "seconds": job.seconds,
        "history": job.history,
    }


def write_results(
    folder: Path, record: dict[str, Any], job: Job, outcome: Outcome, data: Data, audit: Audit, metrics: dict[str, Any]
) -> None:
    settings = job.settings
    try:
        with job.timed("writing"):
            maps = compute_maps(job, outcome.network, audit.most_suspect(COLUMNS))
            maps.save(folder / run_folder.MAPS)
            save_model(outcome.network.model, folder / "model", data.classes, settings.image_size, settings.stored_side)
            labels = audit.table(data.train.paths, data.train.labels, data.classes)
            for name in ("labels.csv", "labels.parquet"):
                run_folder.write_table(folder / name, labels)
            write_csv(folder / "skipped.csv", ["path", "reason"], data.skipped)
            run_folder.write_transition(folder / "transition.csv", audit.transition, data.classes)
            write_report(folder / "report.html", record, metrics, data, audit, job.part_labels, maps)
        run_folder.finish(folder, metrics)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot write the results in {folder}: {getattr(error, 'strerror', None) or error}. "
            "The checkpoints are intact; once that is fixed, give the same command again."
        ) from error
