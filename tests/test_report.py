import io
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

import fastplm
from fastplm.data import Split
from fastplm.duplicates import find_duplicates
from fastplm.loaders import build_pack, create_loader


def test_marks_made_in_a_browser_train_the_next_run(small_run, tmp_path, quick, require):
    from playwright.sync_api import sync_playwright

    require("chromium", bool(shutil.which("chromium")))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        surprises = []
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: surprises.append(what))
        page.on("request", lambda request: request.url.startswith("http") and surprises.append(request.url))
        page.goto((small_run.folder / "report.html").as_uri())
        text = page.inner_text("main")
        assert "<img src=x onerror=alert(1)>" in text
        assert "Exact duplicate, with another label" in text and "Exact duplicate, also in the test set" in text
        cards = page.locator(".cards .card")
        for number, action in enumerate(["Relabel", "Drop", "Keep", "Relabel", "Drop"]):
            cards.nth(number).get_by_role("button", name=action).click()
        cards.nth(4).get_by_role("button", name="Drop").click()  # a second click takes the mark back
        cards.nth(3).locator("select").select_option(label="<img src=x onerror=alert(1)>")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "corrections.csv")
        assert not surprises

    before = small_run.labels.to_pydict()
    expected = dict(zip(before["path"], before["label"], strict=True))
    expected |= {before["path"][0]: "=1+1", before["path"][3]: "<img src=x onerror=alert(1)>"}
    del expected[before["path"][1]]
    run = fastplm.train(tmp_path / "corrections.csv", tmp_path / "run", **quick)
    assert dict(zip(run.labels["path"].to_pylist(), run.labels["label"].to_pylist(), strict=True)) == expected
    assert "test_accuracy" in run.metrics


def test_stale_corrections_are_refused(small_run, tmp_path):
    (tmp_path / "c.csv").write_text(f"path,label,action,was,data\ngone.png,007,drop,007,{small_run.config['data']}\n")
    with pytest.raises(fastplm.InputError, match="no longer has that image"):
        fastplm.train(tmp_path / "c.csv", tmp_path / "run")


def test_duplicates_among_real_photos():
    photo = load_sample_images().images[0]
    tiles = [photo[top : top + 100, left : left + 100] for top in (120, 220, 320) for left in range(0, 500, 100)]
    file = io.BytesIO()
    Image.fromarray(tiles[2]).resize((80, 80)).save(file, "JPEG", quality=70)

    def split(images, labels):
        return Split([""] * len(labels), np.array(labels), create_loader(build_pack(images, 64), labels))

    train = split([*tiles, tiles[0], tiles[1], np.asarray(Image.open(file))], [0] * 15 + [0, 1, 1])
    found = find_duplicates(train, split([photo, tiles[5]], [0, 0]))
    assert sorted(found) == [(1, 16, False, True), (2, 17, False, False), (5, 1, True, True)]
