import csv
import json
import shutil
from pathlib import Path

import pytest

import fastplm
from fastplm import InputError
from fastplm.runs import folder as run_folder


@pytest.fixture
def few(digits):
    return digits[0][:200], digits[1][:200]


def test_the_run_folder(small_run):
    assert all((small_run.folder / name).exists() for name in run_folder.FILES)
    rows = list(csv.DictReader((small_run.folder / "labels.csv").read_text().splitlines()))
    assert list(rows[0]) == ["path", "label", "predicted", "p_label", "suspect", "status"] and len(rows) == 182
    assert [rows[0][name] for name in ("path", "label", "predicted", "suspect")] == [
        "007/-copy.png",
        "007",
        "'=1+1",
        "1",
    ]
    assert sorted(rows, key=lambda row: float(row["p_label"])) == rows
    assert "=1+1" in small_run.labels["label"].to_pylist()
    assert (small_run.folder / "skipped.csv").read_text().splitlines() == ["path,reason", "007/empty.jpg,empty file"]


def test_labels_csv_trains_again_under_the_same_names(small_run, tmp_path, quick):
    shutil.copytree(f"{small_run.config['data']}/train", tmp_path / "data")
    shutil.copy(small_run.folder / "labels.csv", tmp_path / "data")
    run = fastplm.train(tmp_path / "data" / "labels.csv", tmp_path / "run", **quick)
    assert run.classes == small_run.classes and run.metrics["skipped"] == 0


def test_a_finished_run_is_never_overwritten(tmp_path, few, quick):
    fastplm.train(few, tmp_path, **quick)
    written = (tmp_path / "metrics.json").stat().st_mtime_ns
    fastplm.train(few, tmp_path, **quick)
    with pytest.raises(InputError, match=r"seed \(0, now 5\)"):
        fastplm.train(few, tmp_path, seed=5, **quick)
    with pytest.raises(InputError, match="differs in the data"):
        fastplm.train((few[0], few[1][::-1]), tmp_path, **quick)
    assert (tmp_path / "metrics.json").stat().st_mtime_ns == written


def test_users_files_and_busy_folders_are_left_alone(tmp_path, few, quick):
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite its labels\.csv"):
        fastplm.train(few, tmp_path, **quick)
    with run_folder.claim(tmp_path / "run"), pytest.raises(InputError, match="Another command"):
        fastplm.train(few, tmp_path / "run", **quick)


def test_a_format_1_run_still_opens(digits):
    run = fastplm.load(Path(__file__).parents[1] / "fixtures" / "run-v1")
    images, labels = (values[digits[1] < 2][-20:] for values in digits)
    assert run.predict(images)["predicted"].to_pylist() == list(map(str, labels))
    assert (run.classes, run.transition.shape, len(run.labels)) == (["0", "1"], (2, 2), 60)


def test_a_newer_run_is_refused(small_run, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({**small_run.config, "format": 99}))
    with pytest.raises(InputError, match="newer fastplm"):
        fastplm.load(tmp_path)
