import shutil

import pytest

from fastplm import InputError
from fastplm.config import Config, defaults
from fastplm.models.building import describe


def test_compiling_is_off_where_it_cannot_pay_or_cannot_work(monkeypatch):
    monkeypatch.setattr(defaults, "find_spec", lambda _: object())
    monkeypatch.setattr(shutil, "which", lambda _: "g++")
    config = Config(schedule="paper")
    card = describe("resnet50")

    def compiles(config, images, gpu):
        return defaults.resolve(config, card, defaults.Workload(images, 2, gpu)).compile

    choices = [compiles(config, *work) for work in ((10**6, True), (10**3, True), (10**6, False))]
    assert choices == [True, False, False]
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert not compiles(config, 10**6, True)
    with pytest.raises(InputError, match="compiler"):
        compiles(Config(compile=True), 10, False)
