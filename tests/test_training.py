import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import fastplm
from fastplm import InputError
from fastplm.recipes import clothing1m


@pytest.fixture(scope="module")
def splits(digits):
    images, labels = digits
    return {"data": (images[:1400], labels[:1400]), "test": (images[1400:], labels[1400:])}


@pytest.fixture
def few(digits):
    return digits[0][:200], digits[1][:200]


def weights(run):
    """Without the last layer, whose calibration magnifies rounding where a model is near chance."""
    return torch.cat([weight.flatten() for weight in list(run.model.parameters())[:-2]])


@pytest.mark.parametrize("schedule", ["paper", "fast"])
@pytest.mark.parametrize("method", ["plm", "forward", "ce"])
def test_both_schedules_learn_through_planted_noise(tmp_path, splits, method, schedule):
    published = {"epochs": 20, "lr": 0.03, "batch_size": 32, "pad": 1} if schedule == "paper" else {"epochs": 15}
    options = {"model": "lenet5", "flip": False, "noise": "sym:0.3", "method": method, "schedule": schedule}
    run = fastplm.train(out=tmp_path, **splits, **options, **published)
    assert run.metrics["test_accuracy"] > 0.85
    assert run.metrics["suspect_f1"] > 0.8
    assert run.transition.sum(1) == pytest.approx(1, abs=1e-4)
    assert len(run.labels) == 1400
    if (method, schedule) == ("plm", "paper"):
        assert {"labeler", "part_labels", "u_network", "transition", "classifier"} <= set(run.metrics["seconds"])


@pytest.mark.parametrize("schedule", ["paper", "fast"])
@pytest.mark.parametrize("freeze", [True, False])
def test_a_pretrained_backbone_moves_only_unless_frozen(tmp_path, few, backbone, freeze, schedule):
    run = fastplm.train(few, tmp_path, model=backbone, freeze=freeze, schedule=schedule, epochs=2, image_size=24)
    before = timm.create_model(backbone, pretrained=True).blocks[0].mlp.fc1.weight
    assert torch.equal(run.model.blocks[0].mlp.fc1.weight, before) == freeze


def test_the_seed_decides_the_model_and_test_labels_do_not(tmp_path, few, quick):
    first = fastplm.train(few, tmp_path / "a", test=few, **quick)
    again = fastplm.train(few, tmp_path / "b", test=(few[0], few[1][::-1]), **quick)
    other = fastplm.train(few, tmp_path / "c", seed=1, **quick)
    assert torch.equal(weights(first), weights(again))
    assert not torch.equal(weights(first), weights(other))


def test_accumulation_and_compilation_keep_the_mathematics(tmp_path, few, quick, require):
    require("a C++ compiler", shutil.which("g++") or shutil.which("clang++") or False)
    options = {**quick, "method": "ce", "schedule": "paper", "precision": "fp32", "epochs": 1}
    plain = fastplm.train(few, tmp_path / "plain", **options)
    for name, change in {"accumulate": 4, "compile": True}.items():
        changed = fastplm.train(few, tmp_path / name, **options, **{name: change})
        torch.testing.assert_close(weights(changed), weights(plain), atol=1e-4, rtol=0)


@pytest.mark.parametrize("loader", ["dali", "ffcv"])
def test_loaders_train_the_same_model(tmp_path, few, quick, loader, require):
    require(loader)
    runs = [fastplm.train(few, tmp_path / name, loader=name, method="forward", **quick) for name in ("torch", loader)]
    assert runs[1].config["loader"] == loader
    assert torch.equal(*map(weights, runs))


def test_the_best_held_out_epoch_is_kept(tmp_path, digits, quick):
    images, labels = digits
    contrary = (images[600:900], (labels[600:900] + 1) % 10)  # so that learning makes the score worse
    options = {**quick, "method": "ce", "schedule": "paper", "epochs": 6, "lr": 0.02}
    run = fastplm.train((images[:600], labels[:600]), tmp_path, val=contrary, **options)
    scores = [record["score"] for record in run.metrics["history"]]
    assert run.metrics["val_accuracy"] == pytest.approx(max(scores)) and max(scores) > scores[-1]


@pytest.mark.parametrize("schedule", ["paper", "fast"])
def test_classes_match_by_name_however_small_or_absent(tmp_path, write_folders, quick, schedule):
    write_folders(tmp_path / "data" / "train", {"a": 30, "b": 30, "lone": 1, "empty": 0, "broken": 0})
    (tmp_path / "data" / "train" / "broken" / "x.png").touch()
    write_folders(tmp_path / "data" / "val", {"a": 3, "unseen": 2})
    write_folders(tmp_path / "data" / "test", {"unseen": 5, "b": 5}, skip=30)
    options = {**quick, "epochs": 30, "schedule": schedule, "pad": 0}
    run = fastplm.train(tmp_path / "data", tmp_path / "run", **options)
    assert run.classes == ["a", "b", "lone"]
    assert 0.3 <= run.metrics["test_accuracy"] <= 0.5
    assert np.isfinite(run.transition).all() and np.isfinite(run.labels["p_label"]).all()


@pytest.mark.parametrize("schedule", ["paper", "fast"])
def test_two_images_are_enough_to_finish(tmp_path, write_folders, schedule):
    data = write_folders(tmp_path / "data", {"a": 1, "b": 1})
    run = fastplm.train(
        data, tmp_path / "run", model="resnet10t", pretrained=False, image_size=32, epochs=1, schedule=schedule
    )
    assert len(run.labels) == 2


def test_divergence_is_an_error_and_the_folder_can_be_used_again(tmp_path, few, quick):
    with pytest.raises(InputError, match=r"not finite.*--lr"):
        fastplm.train(few, tmp_path, **{**quick, "schedule": "paper", "lr": 1000, "weight_decay": 1000})
    assert fastplm.train(few, tmp_path, **quick).metrics["images"] == 200


def test_missing_weights_are_never_replaced_silently(tmp_path, few):
    with pytest.raises(InputError, match=r"pretrained weights of lenet5.*--model"):
        fastplm.train(few, tmp_path, model="lenet5", pretrained=True)


def write_clothing1m(root, digits):
    images, labels = digits
    keys = [f"images/0/00/{number},100.jpg" for number in range(400)]
    (root / "images/0/00").mkdir(parents=True)
    for key, image in zip(keys, images, strict=False):
        Image.fromarray(image).resize((40, 50)).save(root / key)
    (root / "category_names_eng.txt").write_text("\n".join("jihgfedcbaz"))
    for name in ("noisy", "clean"):
        (root / f"{name}_label_kv.txt").write_text("\n".join(map("{} {}".format, keys, labels)))
    (root / "noisy_train_key_list.txt").write_text("\n".join(keys[:300]))
    (root / "clean_test_key_list.txt").write_text("\n".join(keys[300:]))
    return root


def test_the_clothing1m_recipe(tmp_path, digits):
    small = {"model": "test_resnet", "pretrained": False, "image_size": 32, "epochs": 15, "batch_size": 16}
    run = clothing1m.RECIPE.train(write_clothing1m(tmp_path, digits), tmp_path / "run", flip=False, **small)
    assert run.classes == list("jihgfedcbaz")
    assert (run.config["schedule"], run.config["lr"], run.config["balanced"]) == ("paper", 0.01, True)
    assert run.metrics["test_accuracy"] > 0.5


@pytest.mark.gpu
@pytest.mark.parametrize("schedule", ["paper", "fast"])
@pytest.mark.parametrize(
    ("loader", "storage"), [("torch", "raw"), ("torch", "jpeg"), ("dali", "raw"), ("dali", "jpeg")]
)
def test_compiled_training_on_a_gpu(tmp_path, any_precision, splits, schedule, loader, storage, require):
    require(loader)
    options = {"model": "resnet18_cifar", "flip": False, "epochs": 15, "batch_size": 64, "compile": True}
    run = fastplm.train(out=tmp_path, schedule=schedule, loader=loader, storage=storage, **splits, **options)
    assert run.config["precision"] != "fp32" and run.metrics["test_accuracy"] > 0.9
