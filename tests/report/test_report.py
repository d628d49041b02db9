import shutil

import pytest

import fastplm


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
