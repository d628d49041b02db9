"""Every method as a whole run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fastplm
from fastplm import InputError, training
from fastplm.data.noise import pair
from fastplm.engine.loop import Loop
from fastplm.methods import METHODS, Trait
from fastplm.runs import folder as run_folder

FORMS = [(name, variant) for name, method in METHODS.items() for variant in (None, *method.variants)]


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    return tmp_path_factory.mktemp("stages")


@pytest.fixture(scope="module")
def four_digits(digits):
    images, labels = (values[digits[1] < 4] for values in digits)
    return {"data": (images[:520], labels[:520]), "test": (images[520:], labels[520:])}


@pytest.mark.parametrize(("method", "variant"), FORMS)
def test_every_method_learns_through_planted_noise(tmp_path, four_digits, stages, method, variant):
    options = {"model": "lenet5", "flip": False, "epochs": 8, "batch_size": 32, "noise": "sym:0.3", "lr": 0.003}
    run = fastplm.train(out=tmp_path, method=method, variant=variant, reuse_dir=stages, **four_digits, **options)
    # CausalNL's own term is divided by the batch size, so it needs far more steps.
    assert run.metrics["test_accuracy"] > (0.6 if "causalnl" in method else 0.8)
    assert run.metrics["suspect_f1"] > 0.9
    last = run.metrics["history"][-1]["score"]  # an accuracy or a log-likelihood; a kept epoch may hide a collapse
    assert last > (0.3 if last >= 0 else np.log(1 / 4))  # better than a guess
    assert run.transition.sum(1) == pytest.approx(1, abs=1e-4) and len(run.labels) == 520
    assert {path.name for path in tmp_path.glob("[!.]*")} == set(run_folder.FILES)


@pytest.mark.parametrize(("method", "variant"), FORMS)
def test_one_epoch_on_identical_images_with_a_lone_and_an_absent_class(tmp_path, method, variant):
    from fastplm.sources import Samples, Splits

    samples = Samples(list("abcdefg"), list("xxxyyyz"), np.zeros((7, 8, 8, 1), np.uint8), classes=list("wxyz"))
    options = {"method": method, "variant": variant, "model": "lenet5", "epochs": 1, "schedule": "paper"}
    run = fastplm.train(Splits(samples), tmp_path, **options)
    assert np.isfinite(run.transition).all() and np.isfinite(run.labels["p_label"]).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_works_on_a_frozen_backbone(tmp_path, four_digits, backbone, monkeypatch, method):
    on_features, shapes, step = Trait.PIXELS not in METHODS[method].traits, set(), Loop.step
    monkeypatch.setattr(Loop, "step", lambda loop, batch: shapes.add(batch.images.dim()) or step(loop, batch))
    options = {
        "model": backbone,
        "image_size": 32,
        "freeze": True,
        "batch_size": 64,
        "epochs": 10 if on_features else 1,
        "lr": 0.03,
    }
    trusted = {"val": four_digits["test"]} if method in ("plm-d", "ptd") else {}
    run = fastplm.train(out=tmp_path, method=method, **four_digits, **options, **trusted)
    assert shapes == {2 if on_features else 4}
    assert run.metrics["test_accuracy"] > (0.4 if on_features else 0.1)


@pytest.mark.parametrize("method", ["dividemix", "ctrr"])
def test_several_passes_a_step_compile(tmp_path, four_digits, method, require):
    require("a C++ compiler", shutil.which("g++") or shutil.which("clang++") or False)
    options = {"method": method, "model": "lenet5", "epochs": 1, "batch_size": 128, "schedule": "paper", "lr": 1e-3}
    runs = [
        fastplm.train(out=tmp_path / str(on), compile=on, precision="fp32", **four_digits, **options)
        for on in (False, True)
    ]
    torch.testing.assert_close(*(run.model.fc2.weight for run in runs), atol=1e-3, rtol=0)


@pytest.mark.parametrize("schedule", ["paper", "fast"])
@pytest.mark.parametrize("crops", ["uniform", "random", "emphasized"])
@pytest.mark.parametrize("loader", ["torch", "dali", "ffcv"])
def test_crop_strategies(tmp_path, four_digits, monkeypatch, require, loader, crops, schedule):
    require(loader)
    found, write = [], training.write_report
    monkeypatch.setattr(training, "write_report", lambda *given: found.extend(given[3:6]) or write(*given))
    options = {"model": "lenet5", "flip": False, "epochs": 6, "batch_size": 32, "pad": 1, "lr": 0.01, "part_size": 25}
    fastplm.train(out=tmp_path, crops=crops, loader=loader, schedule=schedule, **four_digits, **options)
    data, _, part_labels = found
    assert part_labels.shape == (520, 2 if crops == "emphasized" else 5)
    assert (part_labels[:, -1].cpu().numpy() == data.train.labels).mean() > 0.6  # a large part shows the image's class


@pytest.mark.parametrize(
    ("method", "schedule"), [("plm", "fast"), ("plm", "paper"), ("plm-v", "paper"), ("dual-t", "fast")]
)
def test_a_users_t_replaces_the_estimate(tmp_path, four_digits, quick, method, schedule):
    options = {"method": method, "schedule": schedule, "noise": "pair:0.3", **four_digits, **quick}
    run = fastplm.train(out=tmp_path / "a", transition=pair(4, 0.3), **options)
    np.testing.assert_allclose(run.transition, pair(4, 0.3), atol=1e-6)
    again = fastplm.train(out=tmp_path / "b", transition=tmp_path / "a" / "transition.csv", **options)
    assert torch.equal(again.model.fc.weight, run.model.fc.weight) and again.metrics["transition_error"] < 1e-6
    with pytest.raises(InputError, match="differs in transition"):
        fastplm.train(out=tmp_path / "a", transition=pair(4, 0.2), **options)


def test_a_given_noise_rate_spares_the_labeler(tmp_path, four_digits, quick):
    run = fastplm.train(out=tmp_path, method="co-teaching", noise_rate=0.2, **four_digits, **quick)
    assert run.config["noise_rate"] == 0.2 and "labeler" not in run.metrics["seconds"]


def test_shared_stages_are_reused_and_change_nothing(tmp_path, four_digits, quick, monkeypatch):
    options, trained, step = {**four_digits, **quick, "schedule": "paper", "epochs": 5}, set(), Loop.step
    alone = fastplm.train(out=tmp_path / "alone", method="plm-d", **options)
    monkeypatch.setattr(Loop, "step", lambda loop, batch: trained.add(loop.stage.name) or step(loop, batch))

    def stages_trained(name, **changes):
        trained.clear()
        fastplm.train(out=tmp_path / name, reuse_dir=tmp_path / "stages", **{**options, **changes})
        return trained

    halves = {"first_half", "second_half"}
    assert stages_trained("ce", method="ce") == {"classifier", *halves}
    assert stages_trained("plm") == {"u_network", "classifier"}
    assert stages_trained("reused", method="plm-d") == {"classifier"}
    assert stages_trained("crops", part_size=9) == {"u_network", "classifier"}
    assert stages_trained("noise", noise="sym:0.1") == {"labeler", "u_network", "classifier", *halves}
    reused = fastplm.load(tmp_path / "reused")
    assert (
        torch.equal(reused.model.fc.weight, alone.model.fc.weight)
        and reused.metrics["history"] == alone.metrics["history"]
    )


def test_a_factored_u_learns_under_the_paper_schedule(tmp_path, four_digits, quick):
    options = {**quick, "epochs": 10, "pad": 1, "noise": "sym:0.3", "lr": 0.03}
    run = fastplm.train(out=tmp_path, schedule="paper", u_form="factored", **four_digits, **options)
    assert run.metrics["test_accuracy"] > 0.85


def test_the_manuals_example_of_a_new_method(tmp_path, four_digits, quick, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8")
    (tmp_path / "gce.py").write_text(manual.split("```python\n")[1].split("```")[0])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METHODS, "gce", None)  # so that it is removed afterwards
    __import__("gce")
    run = fastplm.train(out=tmp_path / "run", method="gce", noise="sym:0.3", **four_digits, **{**quick, "epochs": 5})
    assert run.metrics["test_accuracy"] > 0.8


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_every_method_compiled_on_a_gpu(tmp_path, any_precision, four_digits, stages, method):
    options = {"model": "resnet18_cifar", "flip": False, "epochs": 8, "batch_size": 32, "compile": True}
    run = fastplm.train(out=tmp_path, method=method, reuse_dir=stages, **four_digits, **options)
    assert run.metrics["test_accuracy"] > 0.8
