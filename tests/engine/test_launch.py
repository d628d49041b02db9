"""What a user tells the launcher, or sets in the environment, is honoured or refused."""

import os
import subprocess
import sys

import joblib
import pytest
import torch

import fastplm
from fastplm import InputError
from fastplm.config import Config
from fastplm.engine.launch_options import launched_precision, with_launched_compiler
from fastplm.engine.runtime import start_accelerator
from fastplm.loaders import launcher

SCRIPT = """
from fastplm.loaders.launcher import users_threads, users_variable
print(users_threads(), users_variable("ACCELERATE_MIXED_PRECISION", "mixed_precision"))
"""


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        ([], {}, "None None"),
        (["--mixed_precision", "no"], {"OMP_NUM_THREADS": "1"}, "1 no"),
        (["--mixed-precision=bf16", "--num_cpu_threads_per_process", "3"], {}, "3 bf16"),
    ],
)
def test_the_launchers_defaults_are_told_from_the_users_wishes(tmp_path, any_precision, arguments, variables, expected):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"HF_HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": "", **variables}
    command = [sys.executable, "-m", "accelerate.commands.launch", *arguments, tmp_path / "script.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == expected


def test_a_launchers_silent_no_leaves_the_precision_to_us(monkeypatch):
    monkeypatch.setattr(launcher, "find_launcher", lambda: launcher.Launcher(["accelerate", "launch"], {}))
    assert [launched_precision(ours) for ours in ("auto", "bf16")] == ["auto", "bf16"]
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")  # as from its config file
    assert launched_precision("auto") == "bf16"


@pytest.mark.parametrize(
    ("variable", "value", "options", "message"),
    [
        ("ACCELERATE_MIXED_PRECISION", "bf16", {"precision": "fp32"}, "contradicts the launcher"),
        ("ACCELERATE_MIXED_PRECISION", "fp8", {}, "fp8 is not supported"),
        ("ACCELERATE_USE_DEEPSPEED", "true", {}, "launched with DeepSpeed"),
        ("ACCELERATE_USE_FSDP", "true", {}, "launched with FSDP"),
        ("ACCELERATE_DYNAMO_BACKEND", "TVM", {}, "use --compile"),
        ("OMP_NUM_THREADS", "many", {}, "OMP_NUM_THREADS must be a whole number"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, digits, quick, monkeypatch, variable, value, options, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=message):
        fastplm.train(digits, tmp_path, **quick, **options)


def test_the_launchers_compiler_is_ours(monkeypatch):
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "INDUCTOR")
    assert with_launched_compiler(Config()).compile


def test_omp_num_threads_limits_torch_and_the_decoders(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    before = torch.get_num_threads()
    found = []
    for text in ("", "3", "1,4"):
        monkeypatch.setenv("OMP_NUM_THREADS", text)
        start_accelerator()
        found.append((torch.get_num_threads(), launcher.usable_cores()))
    torch.set_num_threads(before)
    assert found == [(8, 8), (3, 3), (1, 1)]
