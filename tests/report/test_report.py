"""The offline report, in real browsers."""

import shutil

import pytest
from browsing import decisions_in, open_page

import fastplm

ODD_NAME = "<img src=x onerror=alert(1)>"


def test_marks_survive_a_reload_and_train_the_next_run(small_run, tmp_path, require):
    with open_page((small_run.folder / "report.html").as_uri() + "#issue=", require) as page:
        assert ODD_NAME in page.inner_text("#cards") and "Another label is on its copy" in page.inner_text("#cards")
        page.locator(".card").first.focus()
        page.keyboard.type("adk")
        page.wait_for_selector("text=3 decided")
        page.reload()
        cards = page.locator(".card")
        for _ in range(2):  # a second click takes the mark back
            cards.nth(4).get_by_role("button", name="Drop").click()
        cards.nth(3).get_by_role("button", name="Other").click()
        page.locator("#picker input").fill("<img")
        page.keyboard.press("Enter")
        page.wait_for_selector("text=4 decided")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "corrections.csv")

    before = small_run.labels.to_pydict()
    expected = dict(zip(before["path"], before["label"], strict=True))
    expected |= {before["path"][0]: "=1+1", before["path"][3]: ODD_NAME}
    del expected[before["path"][1]]
    run = fastplm.train(tmp_path / "corrections.csv", tmp_path / "run", epochs=2)
    assert dict(zip(run.labels["path"].to_pylist(), run.labels["label"].to_pylist(), strict=True)) == expected
    assert "test_accuracy" in run.metrics and run.config["model"] == "lenet5"
    assert decisions_in(run.folder) == decisions_in(tmp_path)

    with open_page((run.folder / "report.html").as_uri(), require) as page:
        page.wait_for_selector("text=4 decided")


def test_it_fits_a_phone_and_save_is_the_first_stop(small_run, require):
    with open_page((small_run.folder / "report.html").as_uri() + "#issue=", require) as page:
        page.set_viewport_size({"width": 320, "height": 640})
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        page.keyboard.press("Tab")
        assert page.evaluate("document.activeElement.id") == "save"
        assert "0.0%" not in page.inner_text("#cards")


def test_firefox_keeps_marks_too(small_run, tmp_path, require):
    from marionette_driver import By, Wait
    from marionette_driver.marionette import Marionette

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    require("firefox", bool(program))
    firefox = Marionette(bin=program, headless=True, port=0, gecko_log=str(tmp_path / "log"), workspace=str(tmp_path))
    try:
        firefox.start_session()
        firefox.navigate((small_run.folder / "report.html").as_uri() + "#issue=")

        def wait_for(count):
            Wait(firefox, 30).until(lambda _: firefox.find_element(By.ID, "count").text == f"{count} decided")

        wait_for(0)
        firefox.find_element(By.CSS_SELECTOR, ".card").send_keys("d")
        wait_for(1)
        firefox.refresh()
        wait_for(1)
        assert firefox.find_element(By.CSS_SELECTOR, ".card").get_attribute("data-action") == "drop"
    finally:
        firefox.quit(in_app=False, clean=True)


def test_stale_corrections_are_refused(small_run, tmp_path):
    (tmp_path / "c.csv").write_text(f"path,label,action,was,data\ngone.png,007,drop,007,{small_run.config['data']}\n")
    with pytest.raises(fastplm.InputError, match="no longer has that image"):
        fastplm.train(tmp_path / "c.csv", tmp_path / "run", model="lenet5")
