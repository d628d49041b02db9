"""Two processes on loopback, under torchrun."""

import json
import os
import socket
import subprocess
import sys

import pyarrow.parquet
import pytest
import torch

import fastplm

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
OPTIONS = {"model": "lenet5", "epochs": 5, "batch_size": 16, "precision": "fp32", "pad": 0, "flip": False}
CASES = {
    "paper": {"schedule": "paper"},
    "fast": {},
    **{name: {"method": name, "schedule": "paper"} for name in ("co-teaching", "selfie", "plc", "meidtm", "plm-r")},
}
RANDOM_CASES = {
    **{name: {"method": name, "epochs": 6} for name in ("plm-dividemix", "instancegm", "plm-ctrr", "causalnl", "dmi")},
    "bltm": {"method": "bltm"},
    "nested": {"method": "nested", "variant": "co-teaching"},
}
"""Those whose random draws or batches depend on the number of processes."""
SCRIPT = """
import json, sys
import fastplm
from fastplm.engine.loop import Loop
from fastplm.engine.processes import leave_process_group
from fastplm.methods.shared import adaptation

adaptation.MIN_IMAGES = 0

class Killed(BaseException):
    pass

steps, step, period = 0, Loop.step, None

def counted(loop, batch):
    global steps
    steps += 1
    if period and steps % period == 0:
        raise Killed
    return step(loop, batch)

Loop.step = counted
for name, options in json.loads(sys.argv[3]).items():
    period = options.pop("kill_every", None)
    while True:
        try:
            fastplm.train(sys.argv[1], f"{sys.argv[2]}/{name}", **options)
            break
        except Killed:
            pass
leave_process_group()
"""


def launch(*arguments, nodes=1):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    layout = f"--nnodes {nodes} --nproc-per-node {2 // nodes} --master-addr 127.0.0.1 --master-port {port}".split()
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_WAIT_POLICY": "passive"}
    commands = [
        [sys.executable, "-m", "torch.distributed.run", *layout, f"--node-rank={rank}", *arguments]
        for rank in range(nodes)
    ]
    launched = [subprocess.Popen(command, env=environment) for command in commands]
    assert [process.wait(400) for process in launched] == [0] * nodes


@pytest.fixture(scope="module")
def data(tmp_path_factory, write_folders):
    return write_folders(tmp_path_factory.mktemp("data"), {"a": 41, "b": 41, "c": 40})


@pytest.fixture(scope="module")
def two(tmp_path_factory, data, backbone):
    """A folder of runs, all from one launch."""
    root = tmp_path_factory.mktemp("two")
    (root / "script.py").write_text(SCRIPT)
    cases = {name: OPTIONS | case for name, case in (CASES | RANDOM_CASES).items()}
    cases |= {
        f"{name}-killed": cases[name] | {"kill_every": 17, "checkpoint_seconds": 0}
        for name in ("selfie", "plm-dividemix")
    }
    cases["rounds"] = {"model": backbone, "image_size": 32, "epochs": 1, "noise": "sym:0.2"}
    launch(root / "script.py", data, root, json.dumps(cases))
    return root


def chances(run):
    return torch.tensor(run.labels.sort_by("path")["p_label"].to_pylist())


@pytest.mark.parametrize("name", CASES)
def test_two_processes_train_what_one_does(tmp_path, data, two, name):
    alone, shared = fastplm.train(data, tmp_path, **OPTIONS | CASES[name]), fastplm.load(two / name)
    torch.testing.assert_close(chances(shared), chances(alone), atol=0.02, rtol=0)
    losses = [[record["loss"] for record in run.metrics["history"]] for run in (alone, shared)]
    assert losses[0] == pytest.approx(losses[1], abs=0.02)


@pytest.mark.parametrize("name", RANDOM_CASES)
def test_two_processes_learn_the_other_methods_and_score_each_image_once(two, name):
    run = fastplm.load(two / name)
    assert len(set(run.labels["path"].to_pylist())) == len(run.labels) == 122
    assert run.metrics["suspects"] < 25


@pytest.mark.parametrize("name", ["selfie", "plm-dividemix"])
def test_two_processes_resume_exactly(two, name):
    assert torch.equal(*(chances(fastplm.load(two / folder)) for folder in (name, f"{name}-killed")))


def test_two_processes_go_through_the_rounds(two):
    run = fastplm.load(two / "rounds")
    assert "kept" in run.metrics["adaptation"] and len(run.labels) == 122


def test_two_nodes_train_what_two_processes_do(tmp_path, data, two):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items() if name != "flip"]
    launch("-m", "fastplm", "train", data, "--out", tmp_path, "--no-flip", "--schedule=paper", *flags, nodes=2)
    torch.testing.assert_close(chances(fastplm.load(tmp_path)), chances(fastplm.load(two / "paper")), atol=0.02, rtol=0)


def test_prediction_spreads_over_processes(tmp_path, small_run):
    images = f"{small_run.config['data']}/train"
    launch("-m", "fastplm", "predict", small_run.folder, images, "--out", tmp_path / "two.parquet")
    shared, alone = pyarrow.parquet.read_table(tmp_path / "two.parquet"), small_run.predict(images)
    assert (
        shared.select(["path", "predicted"]) == alone.select(["path", "predicted"])
        and shared["predicted"].null_count == 1
    )
