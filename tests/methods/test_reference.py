"""The paper schedule beside `benches/reference.py`, step by step, from the same weights and on the same batches."""

import argparse
import copy
import gzip
import importlib.util
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fastplm
from fastplm.engine.loop import Loop

BATCH = 20
EPOCHS = 5
STAGES = ("labeler", "u_network", "classifier")

spec = importlib.util.spec_from_file_location("reference", Path(__file__).parents[2] / "benches" / "reference.py")
reference = importlib.util.module_from_spec(spec)
spec.loader.exec_module(reference)


class Recording:
    """Of our run, by stage: the first weights, each epoch's order, and each step's loss."""

    def __init__(self, monkeypatch):
        self.weights = {}
        self.orders = defaultdict(lambda: defaultdict(list))
        self.losses = defaultdict(list)
        held_indices = np.arange(0, 198, 11)
        self.train_indices = np.setdiff1d(np.arange(198), held_indices)
        step = Loop.step

        def record(loop, batch):
            stage = loop.stage
            self.weights.setdefault(stage.name, copy.deepcopy(list(stage.module.parameters())))
            self.orders[stage.name][stage.position.epoch] += batch.indices.tolist()
            loss = step(loop, batch)
            self.losses[stage.name].append(loss.item())
            return loss

        monkeypatch.setattr(Loop, "step", record)
        monkeypatch.setattr("fastplm.job.hold_out", lambda *_: (self.train_indices, held_indices))


class Replay(reference.Experiment):
    """The reference, with everything that is random taken from our run."""

    def __init__(self, folder, recording):
        super().__init__(argparse.Namespace(dataset="mnist", data=folder, model="", seed=0, epochs=EPOCHS, noise=None))
        self.recording = recording
        self.losses = {}
        self.augmented = self.plain
        self.train = recording.train_indices
        self.held_out = np.setdiff1d(np.arange(len(self.labels)), self.train)

    def epoch_order(self):
        return next(self.orders)

    def fit(self, module, loss, score, thaw=0):
        stage = STAGES[len(self.losses)]
        self.losses[stage] = []
        self.orders = iter(self.recording.orders[stage].values())
        pairs = list(zip(module.parameters(), self.recording.weights[stage], strict=False))
        # Of the U stage, only the new last layer is random. The rest must be the reference's own labeler.
        for weight, ours in pairs[-2:] if stage == "u_network" else pairs:
            weight.data.copy_(ours)

        def recorded_loss(images, indices):
            value = loss(images, indices)
            self.losses[stage].append(value.item())
            return value

        super().fit(module, recorded_loss, score, thaw)


def write_idx(path, values):
    header = np.array([0x800 + values.ndim, *values.shape], ">u4")
    path.write_bytes(gzip.compress(header.tobytes() + values.astype(np.uint8).tobytes()))


def test_the_paper_schedule_takes_the_references_steps(tmp_path, digits, monkeypatch):
    rows = np.concatenate([np.flatnonzero(digits[1] == digit)[:66] for digit in range(3)])
    images = np.stack([Image.fromarray(image).resize((28, 28)) for image in digits[0][rows]])
    labels = digits[1][rows]
    labels[::6] = (labels[::6] + 1) % 3
    for split in ("train", "t10k"):
        write_idx(tmp_path / f"{split}-images-idx3-ubyte.gz", images)
        write_idx(tmp_path / f"{split}-labels-idx1-ubyte.gz", labels)

    recording = Recording(monkeypatch)
    options = {"model": "lenet5", "epochs": EPOCHS, "batch_size": BATCH, "lr": 0.02, "weight_decay": 1e-2}
    fastplm.train((images, labels), tmp_path / "run", schedule="paper", pad=0, flip=False, precision="fp32", **options)
    monkeypatch.setattr(reference, "BATCH", BATCH)
    monkeypatch.setattr(reference, "DEVICE", torch.device("cpu"))
    replay = Replay(tmp_path, recording)
    replay.lr = options["lr"]
    replay.decay = options["weight_decay"]
    replay.run()

    for stage in STAGES:
        assert len(replay.losses[stage]) == 45
        assert recording.losses[stage] == pytest.approx(replay.losses[stage], abs=5e-3), stage
