import pytest

from fastplm import InputError
from fastplm.config import Config
from fastplm.data.limits import check_size


@pytest.mark.parametrize(
    ("images", "classes", "options", "message"),
    [
        (10_000_001, 2, {}, "10,000,001 training images"),
        (10_001, 10_001, {}, "10,001 classes"),
        (501, 501, {"method": "bltm"}, "bltm is limited to 500"),
        (501, 501, {"u_form": "full"}, "--u-form full is limited to 500"),
        (200_000, 5_001, {"schedule": "paper"}, "times 5,001 classes"),
    ],
)
def test_sizes_past_the_limits_are_refused(images, classes, options, message):
    with pytest.raises(InputError, match=message):
        check_size([*map(str, range(classes)), *["0"] * (images - classes)], Config(**options))
