import csv
import gc
import re
import subprocess
import sys

import pytest

import fastplm
from fastplm import cli


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `fastplm ARGUMENTS` in this process; gives the exit status, standard output and standard error."""
    monkeypatch.setattr(gc, "freeze", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fastplm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing does not exist"),
        (["one"], "at least two classes"),
        (["one/a"], "no labelled images"),
        (["two", "--method", "magic"], "Unknown method 'magic'. Choose from: plm"),
        (["two", "--loader", "x"], "Choose from: auto, torch, dali, ffcv"),
        (["two", "--noise", "pair:1.5"], "rate from 0 to below 1"),
        (["two", "--noise", "0.2"], "Unknown noise kind"),
        (["two", "--epochs", "0"], "--epochs must be a whole number of at least 1"),
        (["two", "--lr", "nan"], "--lr must be a number"),
        (["two", "--model", "resnet188"], "Did you mean resnet18"),
        (["two", "--model", "resnet18.nothing"], "Unknown model"),
        (["two", "--model", "lenet5", "--freeze"], "--freeze needs pretrained weights"),
        (["two", "--model", "lenet5", "--image-size", "8"], "--image-size 8"),
        (["two", "--test", "gone.csv"], "gone.csv does not exist"),
        (["two", "--model", "lenet5", "--test", "other"], "No class of the test data"),
        (["two", "--method", "ce", "--transition", "t.csv"], "ce has no use for --transition. These do: plm,"),
        (["two", "--model", "lenet5", "--transition", "t.csv"], "t.csv cannot be read"),
        (["two", "--method", "dmi", "--accumulate", "2"], "dmi needs a whole batch"),
        (["two", "--method", "nested", "--variant", "x"], "Choose from: co-teaching"),
        (["two", "--model", "lenet5", "--part-size", "29"], "larger than the model's input"),
        (["two", "--log-with", "nothing"], "nothing"),
    ],
)
def test_mistakes_exit_with_2_and_name_the_cause(command, tmp_path, monkeypatch, write_folders, arguments, message):
    monkeypatch.chdir(write_folders(tmp_path, {"one/a": 2, "two/a": 2, "two/b": 2, "other/z": 2}))
    status, _, errors = command("train", *arguments, "--out", "run")
    assert status == 2 and message in errors.splitlines()[-1]
    assert not (tmp_path / "run" / "metrics.json").exists()


def test_help_imports_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-m", "fastplm", "train", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--no-compile" in done.stdout
    assert not {"torch", "numpy"} & {line.split()[-1] for line in done.stderr.splitlines()}


def test_the_demo_beats_cross_entropy(command, tmp_path):
    status, output, _ = command("demo", "--out", tmp_path)
    ours, plain = (fastplm.load(folder).metrics["test_accuracy"] for folder in (tmp_path, tmp_path / "cross-entropy"))
    assert status == 0 and ours >= 0.9 and ours > plain
    assert f"{plain:.1%}" in output and "report.html" in output
    assert command("demo", "--out", tmp_path)[:2] == (0, output)


def test_pack_builds_what_train_uses_and_clear_cache_removes_it(command, tmp_path, write_folders):
    data, cache = write_folders(tmp_path / "data", {"a": 9, "b": 9}), ["--cache-dir", tmp_path / "cache"]
    assert "18 images at 28 px, raw" in command("pack", data, "--model", "lenet5", *cache)[2]
    packs = list((tmp_path / "cache").glob("*/"))
    options = ["--model", "lenet5", "--epochs", 1, "--log-with", "tensorboard"]
    assert command("train", data, "--out", tmp_path / "run", *options, *cache)[0] == 0
    assert list((tmp_path / "cache").glob("*/")) == packs
    assert list((tmp_path / "run" / "logs").glob("events.*"))
    assert command("clear-cache", *cache)[0] == 0 and not packs[0].exists()


def test_predict_writes_a_table_but_never_over_other_files(command, small_run, tmp_path):
    arguments = ["predict", small_run.folder, f"{small_run.config['data']}/test", "--out"]
    for _ in range(2):
        assert command(*arguments, tmp_path / "out.csv")[0] == 0
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows[0] == ["path", "predicted", "confidence", "unfamiliar"] and len(rows) == 61
    (tmp_path / "mine.csv").write_text("path,label\n")
    assert command(*arguments, tmp_path / "mine.csv")[0] == 2
    assert (tmp_path / "mine.csv").read_text() == "path,label\n"
    assert command("predict", small_run.folder, tmp_path / "out.csv", "--out", tmp_path / "out.csv")[0] == 2


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_maps_replace_only_earlier_maps(command, small_run, tmp_path, suffix):
    for _ in range(2):
        assert command("maps", small_run.folder, "--out", tmp_path / f"maps.{suffix}")[0] == 0
    (tmp_path / f"mine.{suffix}").write_text("a photo")
    assert command("maps", small_run.folder, "--out", tmp_path / f"mine.{suffix}")[0] == 2
    assert (tmp_path / f"mine.{suffix}").read_text() == "a photo"


def test_a_log_gets_a_progress_line_when_one_is_due(tmp_path, digits, quick, monkeypatch, capsys):
    data = (digits[0][:60], digits[1][:60])
    fastplm.train(data, tmp_path / "quiet", **quick)
    assert "s left" not in capsys.readouterr().err
    monkeypatch.setattr("fastplm.console.LINE_SECONDS", 0)
    fastplm.train(data, tmp_path / "talkative", **quick)
    assert re.search(r"classifier: \d+%, \d+ s left", capsys.readouterr().err)
