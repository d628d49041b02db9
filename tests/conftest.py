import os
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits

import fastplm
from fastplm.loaders.backends import is_installed


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def float32_on_every_processor():
    """`auto` would take bf16 on some. Programs that a test starts inherit this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_MIXED_PRECISION", "no")
        yield


@pytest.fixture
def any_precision(monkeypatch):
    """For a test that chooses another precision, or lets the hardware choose."""
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_works_in_a_background_job_too():
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def require():
    """Skip for want of a loader or a program, except in CI, which installs them all."""

    def check(name, present=None):
        if not (is_installed(name) if present is None else present):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

    return check


@pytest.fixture(scope="session")
def digits():
    """uint8 [1797, 8, 8] and labels, shuffled."""
    data = load_digits()
    order = np.random.default_rng(1).permutation(len(data.target))
    return np.rint(data.images[order] * 255 / 16).astype(np.uint8), data.target[order]


@pytest.fixture(scope="session")
def write_folders(digits):
    """Class folders of real digits: the first name holds zeros, the second ones, and so on."""

    def write(root, sizes, skip=0):
        images, labels = digits
        for digit, (name, size) in enumerate(sizes.items()):
            (root / name).mkdir(parents=True)
            for number, image in enumerate(images[labels == digit][skip : skip + size]):
                Image.fromarray(image).save(root / name / f"{number}.png")
        return root

    return write


@pytest.fixture(scope="session")
def quick():
    return {"model": "lenet5", "flip": False, "epochs": 2, "batch_size": 16}


@pytest.fixture(scope="session")
def small_run(tmp_path_factory, write_folders, quick):
    """A finished run on train/ and test/ folders with awkward class names; its data is `run.config["data"]`."""
    root = tmp_path_factory.mktemp("small")
    names = ["=1+1", "<img src=x onerror=alert(1)>", "007"]
    write_folders(root / "data" / "train", dict.fromkeys(names, 60))
    write_folders(root / "data" / "test", dict.fromkeys(names, 20), skip=60)
    train = root / "data" / "train"
    (train / "007" / "-copy.png").write_bytes((train / "=1+1" / "0.png").read_bytes())
    (train / "007" / "leak.png").write_bytes((root / "data" / "test" / "007" / "0.png").read_bytes())
    (train / "007" / "empty.jpg").touch()
    return fastplm.train(root / "data", root / "run", **{**quick, "epochs": 12})


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Stands in for a pretrained model, offline: a small ViT in timm's folder format, with random weights."""
    import timm

    torch.manual_seed(0)
    model = timm.create_model("test_vit", img_size=32, patch_size=8, global_pool="avg")
    folder = tmp_path_factory.mktemp("backbone")
    timm.models.save_for_hf(model, folder, safe_serialization=True)
    return f"local-dir:{folder}"
