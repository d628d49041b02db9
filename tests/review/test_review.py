import http.client
import io
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browsing import decisions_in, open_page
from PIL import Image

import fastplm
from fastplm.review.desk import Desk
from fastplm.review.server import Server


@pytest.fixture
def run(small_run, tmp_path):
    return fastplm.load(shutil.copytree(small_run.folder, tmp_path / "run"))


@pytest.fixture
def server(run):
    with Server(run, 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def ask(url, path, body=None, **headers):
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.hostname, address.port)
    connection.request(
        "POST" if body else "GET", path.replace("TOKEN", address.query), body and json.dumps(body), headers
    )
    response = connection.getresponse()
    return response.status, response.read()


def test_keys_undo_pages_filters_and_a_second_tab(run, server, require):
    paths = run.labels["path"].to_pylist()
    with open_page(server.url + "#issue=", require) as page:
        page.locator(".card").first.focus()
        page.keyboard.type("adku")
        page.wait_for_selector("#cards .card:nth-child(3).current[data-action='']")
        assert {path: own.action for path, own in decisions_in(run.folder).items()} == {
            paths[0]: "relabel",
            paths[1]: "drop",
        }

        other = page.context.new_page()
        other.goto(server.url + "#issue=&from=24")
        other.wait_for_selector("text=25 to 48 of")
        other.click("#accept-page")
        other.wait_for_selector("text=26 decided")
        page.keyboard.type("k")
        page.wait_for_selector("text=27 decided")
        assert len(decisions_in(run.folder)) == 27

        page.select_option("#status", "reviewed")
        page.wait_for_selector("text=1 to 24 of 27")
        page.reload()
        page.select_option("#label", label="007")
        page.select_option("#predicted", label="=1+1")
        page.wait_for_selector("text=1 to 1 of 1")
        page.locator(".card .frame").click()
        page.wait_for_selector("#zoom >> text=Typical of the suggested class, =1+1")
        page.wait_for_function("() => [...document.querySelectorAll('#zoom img')].every((image) => image.naturalWidth)")


def test_only_the_token_opens_it_and_only_to_the_runs_images(run, server):
    url = server.url
    assert server.server_address[0] == "127.0.0.1"
    for path in ("/", "/items", "/images/0", "/images/0?token=wrong", "/?token=%C3%A9"):
        assert ask(url, path)[0] == 403
    assert ask(url, "/decisions", [{"id": 0, "decision": {"label": None}}])[0] == 403
    assert ask(url, "/?TOKEN", Host="elsewhere.example")[0] == 403
    for path in ("/config.json", "/images/../config.json", "/images/-1", "/images/999", "/images/x"):
        assert ask(url, f"{path}?TOKEN")[0] in (400, 404)
    for body in ([{"id": 0, "decision": {"label": "no class"}}], [{"id": 182, "decision": {"label": None}}], [7]):
        assert ask(url, "/decisions?TOKEN", body)[0] == 400
    assert not (run.folder / "corrections.csv").exists()
    assert Image.open(io.BytesIO(ask(url, "/images/0?TOKEN")[1])).size == (8, 8)  # the original, not the pack's 28


def test_a_decision_survives_a_kill(run):
    command = [sys.executable, "-m", "fastplm", "review", run.folder, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert ask(url, "/decisions?TOKEN", [{"id": 5, "decision": {"label": None}}])[0] == 200
        finally:
            process.kill()
    (item,) = Desk(run).items({"status": "reviewed"})["items"]
    assert (item["id"], item["decision"]) == (5, {"label": None})


def test_a_format_1_run_and_one_from_memory_can_be_reviewed(tmp_path, digits, quick):
    old = fastplm.load(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "run-v1", tmp_path / "old"))
    assert Desk(old).items({})["total"] == 60
    new = fastplm.train((digits[0][:60], digits[1][:60] % 2), tmp_path / "new", **quick)
    assert Image.open(io.BytesIO(Desk(new).picture(0, 100))).size == (28, 28)
