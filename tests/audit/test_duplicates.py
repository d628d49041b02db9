import io

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from fastplm.audit.duplicates import find_duplicates
from fastplm.data.splits import Split
from fastplm.loaders import build_pack, create_loader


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
