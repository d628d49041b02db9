"""Every method's seeded float32 loss curve, which only a change to its mathematics may move.

After such a change, store them anew with: STORE_CURVES=1 pytest tests/methods/test_curves.py
On one machine, storing them before and after a refactoring gives the same file.
"""

import json
import os
from pathlib import Path

import pytest

import fastplm
from fastplm.methods import METHODS

STORED = Path(__file__).parents[1] / "fixtures" / "curves.json"
OPTIONS = {"model": "lenet5", "flip": False, "epochs": 5, "batch_size": 12, "noise": "sym:0.2", "precision": "fp32"}
PAPER = {"schedule": "paper", "lr": 0.04, "pad": 0}
FROZEN = {"model": "backbone", "image_size": 32}
FINE_TUNED = {**FROZEN, "freeze": False, "lr": 1e-3}
TOLERANCE = 0.02
"""Processors round differently, and training amplifies that: by up to 0.006 between AVX-512 and plain kernels."""

CASES = {}
for name, method in METHODS.items():
    CASES[f"paper {name}"] = {**PAPER, "method": name}
    for variant in method.variants:
        CASES[f"paper {name} {variant}"] = {**PAPER, "method": name, "variant": variant}
for name in ("plm", "forward", "ce", "plm-d", "co-teaching", "dmi"):
    CASES[f"scratch {name}"] = {"method": name, "lr": 1e-3}
    CASES[f"frozen {name}"] = {**FROZEN, "method": name}
for name in ("plm", "forward"):
    CASES[f"fine-tuned {name}"] = {**FINE_TUNED, "method": name}


def store(case, curve):
    curves = json.loads(STORED.read_text()) if STORED.exists() else {}
    curves[case] = curve
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in sorted(curves.items())]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@pytest.mark.parametrize("case", CASES)
def test_the_loss_curve_has_not_moved(tmp_path, digits, backbone, case):
    options = OPTIONS | CASES[case]
    if options["model"] == "backbone":
        options["model"] = backbone
    images, labels = (values[digits[1] < 3][:80] for values in digits)
    run = fastplm.train((images, labels), tmp_path, **options)

    curve = {}
    for record in run.metrics["history"]:
        curve.setdefault(record["stage"], []).append(round(record["loss"], 6))
    curve = {stage: losses[:10] for stage, losses in curve.items()}
    if os.environ.get("STORE_CURVES"):
        store(case, curve)
    stored = json.loads(STORED.read_text())[case]
    assert curve.keys() == stored.keys()
    for stage, losses in curve.items():
        assert losses == pytest.approx(stored[stage], rel=TOLERANCE, abs=TOLERANCE), stage
