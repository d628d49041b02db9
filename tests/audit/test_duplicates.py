import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_images

from fastplm.audit.duplicates import find_duplicates
from fastplm.audit.pixels import look_at
from fastplm.data.splits import Split
from fastplm.loaders import build_pack, create_loader


@pytest.fixture(scope="module")
def tiles():
    photo = load_sample_images().images[0]
    return [photo[top : top + 100, left : left + 100] for top in (120, 220, 320) for left in range(0, 400, 100)]


def as_split(images):
    labels = np.zeros(len(images), int)
    return Split([""] * len(images), labels, create_loader(build_pack(images, 64), labels))


def test_copies_mirror_images_and_crops_among_real_photos(tiles):
    file = io.BytesIO()
    Image.fromarray(tiles[2]).resize((80, 80)).save(file, "JPEG", quality=70)
    split = as_split(
        [*tiles, tiles[0], file.getvalue(), tiles[3][:, ::-1], tiles[5][8:90, 3:88], tiles[6].transpose(1, 0, 2)]
    )
    features = torch.randn(17, 64, generator=torch.Generator().manual_seed(0))
    features[15:] = features[5:7] + 0.1  # a backbone would propose these two, of which one is no crop
    found = find_duplicates(split.read, look_at(split), features)
    assert [(first, second, likeness == 1) for first, second, likeness in found] == [
        (0, 12, True),
        (2, 13, False),
        (3, 14, False),
        (5, 15, False),
    ]


def test_blank_and_blurry_images(tiles):
    blurry = np.asarray(Image.fromarray(tiles[1]).filter(ImageFilter.GaussianBlur(4)))
    dark = np.random.default_rng(0).integers(0, 6, (100, 100, 3), np.uint8)
    seen = look_at(as_split([*tiles, blurry, dark, np.full_like(dark, 200)]))
    assert np.flatnonzero(seen.blur()).tolist() == [12] and np.flatnonzero(seen.is_blank).tolist() == [13, 14]
