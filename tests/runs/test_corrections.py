"""From a review's decisions to the next run, and to cleaned data."""

import csv
import shutil

import numpy as np
import pytest
from browsing import decisions_in
from PIL import Image

import fastplm
from fastplm import InputError
from fastplm.review.desk import Desk

OPTIONS = {"model": "lenet5", "flip": False, "epochs": 6, "batch_size": 16}


def decide(run, labels):
    desk = Desk(run)
    paths = desk.catalogue.paths.to_pylist()
    desk.decide([{"id": paths.index(path), "decision": {"label": label}} for path, label in labels.items()])
    return run.folder / "corrections.csv"


def by_path(run):
    return {row["path"]: row for row in run.labels.to_pylist()}


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def first(tmp_path_factory, digits):
    """On a table whose first ten labels are wrong, and whose last row has none."""
    root = tmp_path_factory.mktemp("table")
    images, labels = (values[digits[1] < 3][:180] for values in digits)
    (root / "images").mkdir()
    rows = ["note,File,kind"]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(root / "images" / f"{number}.png")
        rows.append(f"=n{number},images/{number}.png,{'abc'[(label + (number < 10)) % 3] if number != 149 else ''}")
    (root / "train.csv").write_text("\n".join(rows[:151]))
    (root / "test.csv").write_text("\n".join(rows[:1] + rows[151:]))
    run = fastplm.train(root / "train.csv", root / "run", test=root / "test.csv", label_column="kind", **OPTIONS)
    return run, ["abc"[label] for label in labels]


@pytest.fixture
def run(first, tmp_path):
    return fastplm.load(shutil.copytree(first[0].folder, tmp_path / "first"))


def test_rounds_add_up_and_reviewed_labels_are_facts(run, first, tmp_path):
    truth = first[1]
    kept = by_path(run)["images/0.png"]
    assert kept["suspect"] and {"images/149.png": truth[149]} == {
        row["path"]: row["other"] for row in run.issues.to_pylist() if row["issue"] == "unlabelled"
    }
    decided = {
        "images/0.png": kept["label"],
        "images/1.png": truth[1],
        "images/2.png": None,
        "images/149.png": truth[149],
    }
    second = fastplm.train(decide(run, decided), tmp_path / "second")
    assert second.config["epochs"] == 6 and second.metrics["test"]["images"] == 30
    rows = by_path(second)
    assert "images/2.png" not in rows
    for path in ("images/0.png", "images/1.png", "images/149.png"):
        assert [rows[path][name] for name in ("label", "suspect", "p_label", "status")] == [
            decided[path],
            0,
            1,
            "reviewed",
        ]

    third = fastplm.train(
        decide(second, {"images/1.png": None, "images/3.png": truth[3]}), tmp_path / "third", epochs=1
    )
    assert len(decisions_in(run.folder)) == 4 and third.metrics["reviewed"] == 3
    assert decisions_in(third.folder)["images/1.png"] == (
        by_path(run)["images/1.png"]["label"],
        "drop",
        by_path(run)["images/1.png"]["label"],
    )
    assert third.config["data"] == run.config["data"]


def test_the_model_learns_a_kept_label_against_its_own_view(tmp_path, digits, backbone):
    images, labels = (values[digits[1] < 2][:150] for values in digits)
    images[:6] = np.where(np.arange(8) < 2, 255, images[labels == 0][:6])  # marked zeros, which are rightly labelled 1
    labels[:6] = 1
    (tmp_path / "c.csv").write_text("Path,Label,Action,Was,Data\n" + "".join(f"{row},1,Keep,1,\n" for row in range(6)))
    options = {"model": "lenet5", "flip": False, "epochs": 12, "batch_size": 16}
    run = fastplm.train((images, labels), tmp_path / "run", corrections=tmp_path / "c.csv", **options)
    assert run.predict(images[:6])["predicted"].to_pylist() == ["1"] * 6 and run.metrics["reviewed"] == 6
    with pytest.raises(InputError, match="--corrections"):
        fastplm.train(tmp_path / "c.csv", tmp_path / "other")


def test_planted_noise_and_a_class_that_ends_in_a_space(tmp_path, write_folders, quick):
    data = write_folders(tmp_path / "data", {"a ": 30, "b": 30})
    run = fastplm.train(data, tmp_path / "run", noise="sym:0.3", **quick)
    planted = [path for path, row in by_path(run).items() if row["label"] != path[0]]
    again = fastplm.train(decide(run, {planted[0]: None} | {path: path[0] for path in planted[1:]}), tmp_path / "again")
    assert len(planted) > 5 and again.metrics["planted_noise_rate"] == 0


def test_a_chain_of_files_from_release_0_2_still_trains(small_run, tmp_path, quick):
    header = "path,label,action,was,data\n"
    (tmp_path / "1.csv").write_text(f"{header}007/1.png,'=1+1,relabel,007,{small_run.config['data']}\n")
    (tmp_path / "2.csv").write_text(f"{header}007/1.png,007,relabel,'=1+1,1.csv\n007/2.png,007,drop,007,1.csv\n")
    rows = by_path(fastplm.train(tmp_path / "2.csv", tmp_path / "run", **quick))
    assert rows["007/1.png"]["label"] == "007" and "007/2.png" not in rows


def test_a_cleaned_table_keeps_the_users_columns_and_order(run, first, tmp_path, quick):
    truth = first[1]
    data = first[0].folder.parent
    before = (data / "train.csv").read_bytes()
    decide(run, {"images/0.png": truth[0], "images/1.png": None})
    assert run.clean(data / "cleaned.csv") == {"reviewed": 1, "dropped": 1}
    rows = read_rows(data / "cleaned.csv")
    assert list(rows[0]) == ["note", "File", "kind", "original_label", "change"]
    assert [row["File"] for row in rows] == [f"images/{number}.png" for number in range(150)]
    assert [(row["kind"], row["change"]) for row in rows[:2]] == [(truth[0], "reviewed"), ("", "dropped")]
    assert rows[2]["kind"] == rows[2]["original_label"] != truth[2] and rows[0]["note"] == "'=n0"

    accepted = run.clean(tmp_path / "far" / "cleaned.parquet", accept=0.7)["accepted"]
    assert accepted > run.clean(tmp_path / "surer.csv", accept=1).get("accepted", 0)
    again = fastplm.train(tmp_path / "far" / "cleaned.parquet", tmp_path / "again", label_column="kind", **quick)
    final = {path.rpartition("/")[2]: row["label"] for path, row in by_path(again).items()}
    assert len(final) >= 148 and sum(final[f"{number}.png"] == truth[number] for number in range(2, 10)) >= 3
    with pytest.raises(InputError, match="Change --out"):
        run.clean(data / "train.csv")
    assert (data / "train.csv").read_bytes() == before


def test_cleaned_class_folders_train_as_they_are(small_run, tmp_path, quick):
    run = fastplm.load(shutil.copytree(small_run.folder, tmp_path / "run"))
    decide(run, {"007/-copy.png": None, "007/0.png": "=1+1"})
    run.clean(tmp_path / "cleaned")
    assert (tmp_path / "cleaned/train/=1+1/0-2.png").exists() or (tmp_path / "cleaned/train/=1+1/0.png").exists()
    assert {row["change"] for row in read_rows(tmp_path / "cleaned" / "changes.csv")} == {"reviewed", "dropped"}
    again = fastplm.train(tmp_path / "cleaned", tmp_path / "again", **quick)
    labels = again.labels["label"].to_pylist()
    assert (len(labels), labels.count("=1+1"), again.metrics["test"]["images"]) == (181, 61, 60)
    for out in (tmp_path / "cleaned", f"{run.config['data']}/inside"):
        with pytest.raises(InputError, match="Change --out"):
            run.clean(out)


def test_several_labels_are_votes_and_annotators_get_a_reliability(first, tmp_path):
    truth = first[1]
    rng = np.random.default_rng(0)
    rows = [
        {
            "path": first[0].folder.parent / f"images/{number}.png",
            "by": name,
            "label": rng.choice(list("abc")) if rng.random() < carelessness else label,
        }
        for number, label in enumerate(truth)
        for name, carelessness in {"good": 0.05, "poor": 0.7, "poorer": 0.9}.items()
    ]
    frame = {name: [row[name] for row in rows] for name in rows[0]}
    run = fastplm.train(frame, tmp_path, annotator_column="by", **OPTIONS)
    reliability = {name: own["reliability"] for name, own in run.metrics["annotators"].items()}
    assert reliability == pytest.approx({"good": 0.97, "poor": 0.53, "poorer": 0.4}, abs=0.1)
    listed = [by_path(run)[str(path)] for path in frame["path"][::3]]
    majority, weighed = (np.mean([row[name] for row in listed] == np.array(truth)) for name in ("label", "predicted"))
    assert len(run.labels) == 180 and weighed > 0.95 > majority
