"""Our side of `trust.py`: the default run, on stored features or from the images."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import set_seed
from trust_grid import Problem
from trust_peers import Findings
from trust_sets import BACKBONES, ImageSet

import fastplm
from fastplm.config import Config
from fastplm.config.defaults import Workload, resolve
from fastplm.engine.checkpoints import Checkpoints
from fastplm.engine.feeds import FeatureFeed
from fastplm.engine.journal import Journal
from fastplm.engine.runtime import start_accelerator
from fastplm.job import Job
from fastplm.methods.shared.fast_schedule import fit_head, train_fast
from fastplm.methods.stages import cross_entropy
from fastplm.models.building import describe
from fastplm.models.heads import LinearHead
from fastplm.models.network import Network


def stored_job(problem: Problem, features: torch.Tensor, backbone: str, scratch: Path) -> Job:
    """A default job whose images are already features, and whose backbone does nothing."""
    accelerator = start_accelerator()
    count, width = features.shape
    model, size = BACKBONES[backbone]
    settings = resolve(
        Config(image_size=size, freeze=True), describe(model), Workload(count, problem.classes, gpu=False)
    )
    feed = FeatureFeed(features, torch.tensor(problem.labels, device=features.device), torch.clone)
    set_seed(0)
    return Job(
        settings,
        accelerator,
        Journal(Checkpoints(accelerator, scratch, None, None)),
        problem.classes,
        network=lambda: Network(LinearHead(width, problem.classes).to(features.device), frozen=True),
        images=feed,
        augmented=feed,
        train_indices=np.arange(count),
        held_images=feed,
        held_indices=np.arange(0),
        trusted=False,
    )


def on_features(problem: Problem, image_set: ImageSet, backbone: str, plainly: bool = False) -> Findings:
    """All of the default but its part labels, which need feature maps. `plainly` gives the predictions of `ce`."""
    device = start_accelerator().device
    features = torch.tensor(problem.features(image_set, backbone), device=device)
    test_features = torch.tensor(image_set.features("test", backbone)[problem.test_rows], device=device)
    with tempfile.TemporaryDirectory() as scratch:
        job = stored_job(problem, features, backbone, Path(scratch))
        if plainly:
            network = job.network()
            network.clear_head()
            fit_head(job, network, features, cross_entropy)
            return Findings.of_predictions(network(test_features).argmax(1).cpu().numpy())
        outcome = train_fast(job, with_parts=False)
    assert outcome.estimate
    verdict = outcome.estimate.verdict
    columns = (
        verdict.p_label,
        verdict.predicted != job.labels,
        outcome.network(test_features).argmax(1),
        verdict.judged,
    )
    return Findings(*(column.cpu().numpy() for column in columns))


def through_train(problem: Problem, image_set: ImageSet, backbone: str) -> Findings:
    model, size = BACKBONES[backbone]
    test_images = image_set.test.take(problem.test_rows.tolist()).images
    with tempfile.TemporaryDirectory() as scratch:
        data = (problem.images(image_set), problem.labels)
        run = fastplm.train(data, f"{scratch}/run", model=model, image_size=size, cache_dir=scratch)
        table = run.labels.to_pandas()
        predictions = np.array(run.predict(test_images)["predicted"].to_pylist(), dtype=int)
    # The list is sorted by suspicion, and names each image by its path or else by its position.
    names = [image if isinstance(image, str) else str(row) for row, image in enumerate(data[0])]
    table = table.drop_duplicates("path").set_index("path").loc[names]
    return Findings(
        table["p_label"].to_numpy(),
        table["suspect"].to_numpy() > 0,
        predictions,
        table["status"].to_numpy() == "judged",
    )
