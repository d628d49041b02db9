"""An option is honoured or refused, and config.json records what really ran."""

import json
import re

import numpy as np
import pytest

import fastplm
from fastplm import InputError


@pytest.fixture
def few(digits):
    return digits[0][:60], digits[1][:60]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchors": 5}, "reads T without anchors. Add --schedule paper"),
        ({"anchor_filter": False}, "reads T without anchors"),
        ({"method": "forward", "anchors": 1}, "reads T without anchors"),
        ({"method": "volminnet", "anchors": 5}, "volminnet does not use them"),
        ({"schedule": "paper", "anchors": 5, "transition": np.eye(10)}, "--transition replaces"),
        ({"u_form": "full"}, "--u-form full needs --schedule paper"),
        ({"method": "forward", "u_form": "factored"}, "forward has no use for --u-form"),
        ({"method": "ce", "crops": "random"}, "ce has no use for --crops"),
        ({"method": "dmi", "part_size": 9}, "dmi has no use for --part-size"),
        ({"method": "plm-forward", "part_weight": 2}, "no use for --part-weight"),
        ({"method": "nested", "noise_rate": 0.2}, "only with --variant co-teaching"),
        ({"pad": 2, "freeze": True}, "--pad would have no effect"),
    ],
)
def test_an_option_without_effect_is_refused_before_packing(tmp_path, few, backbone, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        fastplm.train(few, tmp_path / "run", model=backbone, cache_dir=tmp_path / "packs", **options)
    assert not (tmp_path / "packs").exists()


def test_anchors_are_honoured_where_they_are_accepted(tmp_path, few, quick):
    forms = [{}, {"anchors": 2}, {"anchor_filter": False}]
    runs = [
        fastplm.train(few, tmp_path / str(number), method="forward", schedule="paper", **quick, **form)
        for number, form in enumerate(forms)
    ]
    assert [(run.config["anchors"], run.config["anchor_filter"]) for run in runs] == [
        (10, True),
        (2, True),
        (10, False),
    ]
    assert len({run.transition.tobytes() for run in runs}) == 3


def test_the_default_records_what_ran_and_still_knows_a_run_of_release_0_2(tmp_path, few, backbone):
    options = {"model": backbone, "image_size": 32, "epochs": 1}
    config = fastplm.train(few, tmp_path, **options).config
    assert [config[name] for name in ("u_form", "anchors", "anchor_filter", "flip")] == ["factored", None, None, True]
    as_stored_then = {**config, "u_form": "full", "anchors": 10, "anchor_filter": True, "freeze": True, "pad": 0}
    del as_stored_then["adapt"]
    (tmp_path / "config.json").write_text(json.dumps(as_stored_then))
    assert fastplm.train(few, tmp_path, **options).config == as_stored_then
