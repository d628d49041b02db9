"""One suite over all three loaders, against torchvision's geometry."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision.transforms.functional as TF

from fastplm import InputError
from fastplm.loaders import CenterCrop, FiveCrop, RandomCrop, Sampler, backends, build_pack, create_loader
from fastplm.loaders.pixels import cut, cut_on_device

COUNT, SIDE, SIZE, BATCH = 37, 23, 20, 8
LABELS = np.arange(COUNT) * 7 % 5
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def smooth_images(channels):
    coarse = torch.rand(COUNT, channels, 4, 4, generator=torch.Generator().manual_seed(0))
    return (F.interpolate(coarse, SIDE, mode="bilinear") * 255).byte().permute(0, 2, 3, 1).contiguous().numpy()


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module", params=[("raw", 3), ("jpeg", 3), ("raw", 1), ("jpeg", 1)], ids=str)
def pack(request):
    storage, channels = request.param
    return build_pack(smooth_images(channels), SIDE, channels=channels, storage=storage)


@pytest.fixture(scope="module", params=["torch", "dali", "ffcv"])
def loader(request, pack, device, require):
    require(request.param)
    channels = pack.channels
    return create_loader(pack, LABELS, request.param, device=device, mean=MEAN[:channels], std=STD[:channels])


def stored(loader, order):
    return torch.from_numpy(loader.pack.read(np.asarray(order))).permute(0, 3, 1, 2).float()


def assert_pixels(loader, batches, expected, resized=False):
    """Tolerances in levels of 255: exact from a raw pack; the JPEG decoders and the resizers round differently."""
    mean, std = (torch.tensor(values[: loader.pack.channels])[:, None, None] for values in (MEAN, STD))
    errors = ((torch.cat([batch.images for batch in batches]).cpu() * std + mean) * 255 - expected).abs()
    if loader.pack.storage == "jpeg" and (loader.name == "ffcv" or loader.device.type == "cuda"):
        assert errors.mean() <= 4  # faster chroma upsampling, on images that are all colour gradient
    else:
        assert errors.max() <= 0.01 + 1.5 * resized


def test_evaluation_batches(loader):
    order = np.random.default_rng(0).permutation(COUNT)
    batches = list(loader.batches(order, CenterCrop(SIZE), BATCH))  # all held at once, so none may be reused
    assert [len(batch.images) for batch in batches] == [8, 8, 8, 8, 5]
    assert torch.cat([batch.indices for batch in batches]).tolist() == order.tolist()
    assert torch.cat([batch.labels for batch in batches]).tolist() == LABELS[order].tolist()
    assert all(tensor.device == loader.device for tensor in batches[0])
    assert batches[0].images.is_contiguous(memory_format=torch.channels_last)
    assert_pixels(loader, batches, TF.center_crop(stored(loader, order), [SIZE]))


@pytest.mark.parametrize("pad", [0, 4])
def test_training_batches_follow_the_seed(loader, pad):
    view, order = RandomCrop(SIZE, pad), np.arange(COUNT)
    for seed in (1, 2, 1):
        boxes = view.boxes(COUNT, SIDE, np.random.default_rng(seed))
        assert 0 < boxes.flips.sum() < COUNT
        crops = [
            TF.crop(image, top - pad, left - pad, SIZE, SIZE)
            for image, (top, left) in zip(stored(loader, order), boxes.corners[:, 0].tolist(), strict=True)
        ]
        expected = torch.stack(
            [TF.hflip(crop) if flip else crop for crop, flip in zip(crops, boxes.flips, strict=True)]
        )
        assert_pixels(loader, loader.batches(order, view, BATCH, seed), expected)


def test_five_crops(loader):
    order = np.arange(COUNT)
    parts = TF.five_crop(TF.center_crop(stored(loader, order), [SIZE]), [15, 15])
    expected = torch.stack([F.interpolate(part, SIZE, mode="bilinear") for part in parts], 1)
    assert_pixels(loader, loader.batches(order, FiveCrop(SIZE, 15), BATCH), expected, resized=True)


def test_order_changes_freely_and_after_an_early_stop(loader):
    for order in ([3], np.arange(COUNT)[::-1], [5, 5, 5, 1] * 20, np.arange(9)):
        next(loader.batches(np.arange(COUNT), CenterCrop(SIDE), BATCH))
        assert_pixels(loader, loader.batches(order, CenterCrop(SIDE), BATCH), stored(loader, order))
    assert list(loader.batches([], CenterCrop(SIDE), BATCH)) == []


def test_a_view_of_a_batch_outlives_it(loader):
    batches = loader.batches(np.tile(np.arange(COUNT), 3), CenterCrop(SIZE), BATCH)
    corner = next(batches).images[0, :, :4]
    before = corner.clone()
    assert len(list(islice(map(len, batches), 10))) == 10
    assert torch.equal(corner, before)


def test_shards_cover_everything_in_equal_steps(loader):
    orders = [Sampler(np.arange(COUNT), rank=rank, world=3).order(0) for rank in range(3)]
    shares = [list(loader.batches(order, CenterCrop(SIDE), BATCH)) for order in orders]
    assert [len(share) for share in shares] == [2, 2, 2]
    assert {int(index) for share in shares for batch in share for index in batch.indices} == set(range(COUNT))
    assert_pixels(loader, shares[2], stored(loader, orders[2]))


@pytest.mark.parametrize("index", [-1, COUNT])
def test_an_index_outside_the_pack_is_refused(loader, index):
    with pytest.raises(InputError, match="outside the pack"):
        next(loader.batches([0, index], CenterCrop(SIZE), BATCH))


@pytest.mark.parametrize("view", [RandomCrop(SIZE, 3), CenterCrop(SIZE), FiveCrop(SIZE, SIZE)], ids=str)
def test_the_gpu_way_to_cut_matches_the_cpu_way(view):
    pixels, rows = smooth_images(3), np.array([4, 0, 4, 9, 30])
    boxes = view.boxes(len(rows), SIDE, np.random.default_rng(0))
    assert torch.equal(cut_on_device(torch.from_numpy(pixels), rows, boxes), cut(pixels, rows, boxes))


@pytest.mark.parametrize("view", [RandomCrop(SIZE, 3), FiveCrop(SIZE, 15)], ids=str)
def test_dali_gpu_graph_builds_and_serializes(pack, view, require):
    require("dali")
    from fastplm.loaders.dali_loader import build_pipeline

    boxes = view.boxes(COUNT, SIDE, np.random.default_rng(0))
    graph = build_pipeline(pack, boxes, BATCH, lambda: None, gpu=True, device_id=None).serialize()
    assert (b"mixed" if pack.storage == "jpeg" else b"gpu") in graph


@pytest.mark.parametrize(
    ("name", "command"), [("dali", "pip install nvidia-dali"), ("ffcv", "pip install ffcv==1.0.2")]
)
def test_a_missing_loader_names_its_install_command(monkeypatch, name, command):
    monkeypatch.setattr(backends, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=command):
        backends.check_loader(name)


@pytest.mark.parametrize("name", ["torch", "dali", "ffcv"])
def test_a_program_keeps_its_threads_and_can_end_in_the_middle_of_an_epoch(name, require):
    require(name)
    code = f"""
import numpy as np, torch
from fastplm.loaders import *
torch.set_num_threads(3)
pack = build_pack(np.zeros((200, 8, 8, 3), np.uint8), 8, storage="jpeg")
batches = create_loader(pack, range(200), "{name}").batches(pack.usable, CenterCrop(8), 2)
print(next(batches).labels.tolist(), torch.get_num_threads())
"""
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, timeout=120).stdout
        == b"[0, 1] 3\n"
    )


def test_loaders_import_nothing_else_of_ours_and_no_extra():
    code = "import sys; from fastplm.loaders import *; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.split(".")[1] for name in modules if name.startswith("fastplm.")} == {"loaders", "errors", "console"}
    assert not {"ffcv", "nvidia.dali", "timm"} & set(modules)
