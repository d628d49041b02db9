"""Each method does what defines it, inside a real run.

A method's checks look at what its losses saw and at where their gradients went. Each check is also shown to fail, on a
run that has that step switched off.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tracing import trace_run

from fastplm.config.methods import METHODS, TEN_ANCHORS
from fastplm.job import Outcome
from fastplm.methods.dividemix import DivideMix
from fastplm.methods.meidtm import manifold_loss
from fastplm.methods.stages import train_plainly, training_probs
from fastplm.methods.volminnet import LearnedTransition
from fastplm.transition import from_anchors, from_dual_t

CLASSES = 3
NOISE_RATE = 0.25


def same(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def logits_of(step):
    return step.outputs[0] if isinstance(step.outputs, tuple) else step.outputs


def label_loss(probs, labels):
    return -probs[range(len(labels)), labels].log()


def through(transition, logits):
    return (logits.softmax(1)[:, None] @ transition)[:, 0]


def joint(trace, step, q, first_term):
    u = step.outputs[-1].view(-1, CLASSES, CLASSES).sigmoid()
    has_part = F.one_hot(trace.outcome.part_labels[step.batch.indices], CLASSES).amax(1).float()
    return (first_term.mean() + F.binary_cross_entropy((q[:, None] @ u)[:, 0], has_part)) / 2


def estimate(trace, estimator, anchors, drop_outliers, network=None):
    job = trace.job
    probs = training_probs(job, network or trace.outcome.labeler)
    return estimator(probs, job.labels[job.train_indices], anchors, drop_outliers)


def learns_from(pull):
    return pull.abs().sum(1) > 0


def reevaluate(trace, step, stage="classifier", **changes):
    with torch.no_grad():
        return trace.stages[stage].loss(step.outputs, step.batch._replace(**changes)).mean()


def takes_labels_at_their_word(trace):
    for step in trace.steps():
        same(step.loss, label_loss(step.outputs.softmax(1), step.batch.labels).mean())


def corrects_through_t(trace):
    assert trace.outcome.transition is not None and trace.outcome.transition.diagonal().mean() < 0.99
    for step in trace.steps():
        same(step.loss, label_loss(through(trace.outcome.transition, logits_of(step)), step.batch.labels).mean())


def trains_on_the_joint_loss(trace):
    assert trace.outcome.transition is not None and trace.outcome.part_labels is not None
    for step in trace.steps():
        q = through(trace.outcome.transition, step.outputs[0])
        same(step.loss, joint(trace, step, q, label_loss(q, step.batch.labels)))


def must_explain_parts(trace):
    step = trace.steps()[-1]
    part_labels = trace.outcome.part_labels
    before = reevaluate(trace, step)
    kept = part_labels.clone()
    part_labels.copy_((kept + 1) % CLASSES)
    after = reevaluate(trace, step)
    part_labels.copy_(kept)
    assert (after - before).abs() > 1e-4


def learns_the_estimated_classes(trace):
    """The gradient of cross-entropy is the prediction less the target."""
    steps = trace.last_epoch()
    targets = torch.cat([(step.outputs.softmax(1) - len(step.pulls) * step.pulls).argmax(1) for step in steps])
    labels = torch.cat([step.batch.labels for step in steps])
    true_labels = trace.true_labels[torch.cat([step.batch.indices for step in steps])]
    assert (targets == true_labels)[labels != true_labels].float().mean() > 0.3


def reads_t_from_ten_anchors(trace):
    same(trace.outcome.transition, estimate(trace, from_anchors, 10, True))


def reads_t_from_the_top_anchor(trace):
    same(trace.outcome.transition, estimate(trace, from_anchors, 1, False))


def reads_t_as_a_product(trace):
    same(trace.outcome.transition, estimate(trace, from_dual_t, 1, True))


def reads_t_from_the_noisy_posterior(trace):
    assert "u_network" in trace.stages
    same(trace.outcome.transition, estimate(trace, from_anchors, 10, True, trace.stages["u_network"].module[0]))


def learns_t(trace):
    (learned,) = trace.stages.get("volminnet", trace.stages["classifier"]).extras or [LearnedTransition(CLASSES)]
    same(trace.outcome.transition, learned())
    assert (learned() - LearnedTransition(CLASSES)()).abs().max() > 1e-3


def prefers_a_small_volume(trace):
    step = trace.steps()[0]
    start = LearnedTransition(CLASSES)().detach()
    same(step.loss, label_loss(through(start, step.outputs), step.batch.labels).mean() + 1e-4 * start.logdet())


def reweights(trace):
    settings = trace.job.settings
    transition = estimate(trace, from_anchors, 1, settings.anchor_filter)
    for step in trace.steps("reweighting"):
        q = through(transition, step.outputs[0])
        plain = label_loss(step.outputs[0].softmax(1), step.batch.labels)
        corrected = label_loss(q, step.batch.labels)
        weights = (corrected - plain).exp()
        if settings.method == "t-revision":
            same(step.loss, (weights * plain).mean())
        else:
            same(step.loss, joint(trace, step, q, weights * (plain if settings.variant else corrected)))


def revises_t(trace):
    unrevised = estimate(trace, from_anchors, 1, trace.job.settings.anchor_filter)
    assert (trace.outcome.transition - unrevised).abs().max() > 1e-3


def learns_only_where_the_two_disagree(trace):
    for step in trace.last_epoch():
        disagree = step.outputs[0].argmax(1) != step.outputs[1].argmax(1)
        assert torch.equal(learns_from(step.pulls[0]), disagree) and not disagree.all()


def assert_keeps_the_smallest(pull, ranking_logits, labels):
    kept = learns_from(pull)
    losses = label_loss(ranking_logits.softmax(1), labels)
    assert kept.sum() == int((1 - NOISE_RATE) * len(kept)) and losses[kept].max() <= losses[~kept].min() + 1e-6


def drops_the_others_largest_losses(trace):
    step = trace.steps()[-1]
    assert_keeps_the_smallest(step.pulls[0], step.outputs[1], step.batch.labels)
    assert_keeps_the_smallest(step.pulls[1], step.outputs[0], step.batch.labels)


def drops_within_each_half(trace):
    step = trace.steps()[-1]
    for outputs, pulls, labels in zip(step.outputs, step.pulls, step.batch.labels.tensor_split(2), strict=True):
        assert_keeps_the_smallest(pulls[1], outputs[0], labels)


def drops_beside_the_autoencoder(trace):
    """Every image pulls on the logits through the autoencoder, so only the direct gradient is taken."""
    step = trace.steps()[-1]
    (logits, explanation), other, extra = step.outputs
    logits = logits.clone().requires_grad_()
    trace.stages["classifier"].loss(((logits, explanation), other, extra), step.batch).backward()
    assert_keeps_the_smallest(logits.grad, other[0], step.batch.labels)


def maximises_a_determinant(trace):
    for step in trace.steps():
        counted = F.one_hot(step.batch.labels, CLASSES).float().T @ step.outputs.softmax(1)
        same(step.loss, -(counted.det().abs() + 0.001).log(), 1e-3)


def explains_noisy_pairs(trace):
    same_label = trace.outcome.transition @ trace.outcome.transition.T
    of_one_class = same_label.diagonal().mean()
    of_two_classes = same_label[~torch.eye(CLASSES, dtype=torch.bool)].mean()
    for step in trace.steps():
        one_class = step.outputs.softmax(1) @ step.outputs.softmax(1).T
        agree = step.batch.labels[:, None] == step.batch.labels
        chances = one_class * of_one_class + (1 - one_class) * of_two_classes
        same(step.loss, F.binary_cross_entropy(chances, agree.float()))


def mixes_a_t_for_each_image(trace):
    step = trace.steps("reweighting")[-1]
    as_other_images = reevaluate(trace, step, "reweighting", indices=step.batch.indices.roll(1))
    assert (as_other_images - reevaluate(trace, step, "reweighting")).abs() > 1e-5


def corrects_through_a_predicted_t(trace):
    step = trace.steps()[0]  # before the slack has moved
    matrices = step.outputs[1].view(-1, CLASSES, CLASSES).softmax(2)
    assert matrices.std(0).max() > 1e-3
    q = through(matrices, step.outputs[0])
    corrected = label_loss(q, step.batch.labels)
    same(step.loss, corrected.mean() if trace.outcome.part_labels is None else joint(trace, step, q, corrected))


def learns_t_from_confident_images(trace):
    seen = torch.cat([step.batch.indices for step in trace.steps("transition")]).unique()
    assert len(seen) < 0.98 * len(trace.job.train_indices)


def keeps_t_on_a_manifold(trace):
    (layer,) = trace.stages["classifier"].extras
    layer.weight.data.uniform_()  # far from its start, where all images have the same T
    step = trace.steps()[-1]
    probs = step.outputs.softmax(1)
    corrected = label_loss(through(layer(probs), step.outputs), step.batch.labels).mean()
    same(reevaluate(trace, step), corrected + 0.35 * manifold_loss(probs, layer(probs)), 1e-6)


def leaves_out_the_least_confident(trace):
    assert sum(len(step.batch.labels) for step in trace.last_epoch()) <= 0.8 * len(trace.job.train_indices)


def unlabels_the_wrong_labels(trace):
    labelled = []
    unlabelled = []
    for step in trace.last_epoch():
        wrong = (step.batch.labels != trace.true_labels[step.batch.indices]).split(len(step.outputs.first_view))
        labelled.append(wrong[0])
        unlabelled.append(wrong[2])
    assert torch.cat(unlabelled).float().mean() > torch.cat(labelled).float().mean() + 0.2


def pulls_views_together(trace):
    assert trace.steps()[-1].pulls[1][0].any()


def generates_image_and_label(trace):
    pulls = trace.steps()[-1].pulls
    explanation = pulls.extra if trace.job.settings.method == "instancegm" else pulls[0][1]
    assert all(pull.any() for pull in explanation)


def trains_on_its_own_predictions(trace):
    """The gradient of cross-entropy is negative for the target's logit alone."""
    repairs = []
    for step in trace.last_epoch():
        targets = step.pulls.argmin(1)
        repaired = (step.pulls.amin(1) < 0) & (targets != step.batch.labels)
        repairs += (targets == step.outputs.argmax(1))[repaired].tolist()
    assert len(repairs) >= 5 and np.mean(repairs) > 0.5


def drops_large_losses_that_it_cannot_repair(trace):
    assert not all(learns_from(step.pulls).all() for step in trace.steps("round_1"))


def keeps_a_random_number_of_features(trace):
    module = trace.stages["classifier"].module
    images = trace.steps()[-1].batch.images
    module.kept = 0  # as it was in training
    torch.nn.init.normal_(module.network.head.weight)  # the cut has left few features a weight
    assert len({module(images).sum().item() for _ in range(10)}) > 1


def drops_features_in_training(trace):
    module = trace.stages["classifier"].module.train()
    images = trace.steps()[-1].batch.images
    assert not torch.equal(module(images), module(images))


def follows_its_neighbours(trace):
    """Only the neighbours' term reaches the features other than through the logits."""
    step = trace.steps()[-1]
    logits, features = step.outputs
    shuffled = step._replace(outputs=(logits, features.roll(1, 0)))
    assert (reevaluate(trace, shuffled) - reevaluate(trace, step)).abs() > 1e-6


class Defining(NamedTuple):
    check: Callable
    target: str
    """Below `fastplm`: what is replaced to switch the step off."""
    replacement: Any


def uncorrected(logits, _):
    return logits.log_softmax(1)


def no_part_term(noisy_probs, u, *_):
    return 0 * u.sum((1, 2))


def plain_cross_entropy(job, *_):
    return Outcome(train_plainly(job, "classifier"))


def without_stage_3(job, labeler):
    return labeler, Outcome(labeler)


def fixed_transition(job, _):
    return None, LearnedTransition(CLASSES)().detach()


def with_ten_anchors(job, labeler):
    return from_anchors(training_probs(job, labeler), job.labels[job.train_indices], *TEN_ANCHORS)


def given_labels(logits, _, batch):
    return F.cross_entropy(logits, batch.labels, reduction="none")


JOINT_LOSS = Defining(trains_on_the_joint_loss, "losses.part_loss", no_part_term)
PARTS = Defining(must_explain_parts, "losses.part_loss", no_part_term)
CORRECTION = Defining(corrects_through_t, "methods.stages.noisy_log_probs", uncorrected)
REWEIGHTING = Defining(reweights, "methods.shared.revision.importance", lambda logits, *_: logits.new_ones(len(logits)))
REVISION = Defining(revises_t, "methods.shared.revision.REVISION_RATE", 0.0)
DIVISION = Defining(unlabels_the_wrong_labels, "methods.dividemix.clean_chances", torch.ones_like)
CONTRAST = Defining(pulls_views_together, "methods.ctrr.contrastive_loss", lambda *_: 0)
GENERATION = Defining(generates_image_and_label, "methods.causalnl.IMAGE_WEIGHT", 0)
PREDICTED_T = Defining(corrects_through_a_predicted_t, "methods.bltm.noisy_log_probs", uncorrected)
KEEP_ALL = ("methods.shared.selection.dropped_share", lambda *_: 0)
TARGETS = Defining(learns_the_estimated_classes, "methods.shared.fast_schedule.target_loss", given_labels)

PAPER = {"schedule": "paper", "lr": 0.03, "epochs": 4}
FROZEN = {"model": "backbone", "image_size": 32, "lr": 0.03, "freeze": True}
RATE = {"noise_rate": NOISE_RATE}
SHORT = {"epochs": 2}
LONG = {"epochs": 10}
CASES = {
    "plm": (
        PAPER,
        [JOINT_LOSS, Defining(reads_t_from_ten_anchors, "methods.plm.anchor_transition", lambda *_: torch.eye(3))],
    ),
    "plm from scratch": ({}, [PARTS]),
    "plm frozen": (FROZEN, [PARTS, TARGETS]),
    "plm-f": (
        SHORT,
        [JOINT_LOSS, Defining(reads_t_from_the_top_anchor, "methods.plm.anchor_transition", with_ten_anchors)],
    ),
    "plm-d": (
        SHORT,
        [
            Defining(trains_on_the_joint_loss, "methods.plm_d.train_corrected", plain_cross_entropy),
            Defining(reads_t_as_a_product, "methods.plm_d.from_dual_t", from_anchors),
        ],
    ),
    "plm-r": (SHORT, [REWEIGHTING, REVISION]),
    "plm-r reweighted-ce": ({**SHORT, "variant": "reweighted-ce"}, [REWEIGHTING]),
    "plm-v": (SHORT, [JOINT_LOSS, Defining(learns_t, "methods.volminnet.fit", fixed_transition)]),
    "plm-forward": (
        SHORT,
        [
            CORRECTION,
            Defining(reads_t_from_the_noisy_posterior, "methods.plm_forward.train_u_network", without_stage_3),
        ],
    ),
    "ce": (
        SHORT,
        [Defining(takes_labels_at_their_word, "methods.stages.cross_entropy", lambda logits, _: logits.sum(1))],
    ),
    "forward": (PAPER, [CORRECTION]),
    "forward from scratch": (
        {},
        [
            Defining(
                corrects_through_t,
                "methods.shared.fast_schedule.forward_loss",
                lambda logits, _, labels: F.cross_entropy(logits, labels),
            )
        ],
    ),
    "dual-t": (SHORT, [CORRECTION, Defining(reads_t_as_a_product, "methods.dual_t.from_dual_t", from_anchors)]),
    "t-revision": (SHORT, [REWEIGHTING, REVISION]),
    "volminnet": (
        SHORT,
        [
            Defining(learns_t, "methods.volminnet.RATE", 0.0),
            Defining(prefers_a_small_volume, "methods.volminnet.VOLUME_WEIGHT", 0),
        ],
    ),
    "decoupling": ({}, [Defining(learns_only_where_the_two_disagree, "methods.decoupling.WARM_UP", 1)]),
    "co-teaching": (RATE | SHORT, [Defining(drops_the_others_largest_losses, *KEEP_ALL)]),
    "dmi": (
        {},
        [
            Defining(
                maximises_a_determinant, "methods.dmi.dmi_loss", lambda probs, labels: label_loss(probs, labels).mean()
            )
        ],
    ),
    "class2simi": (
        SHORT,
        [Defining(explains_noisy_pairs, "methods.class2simi.pair_chances", lambda _: torch.tensor([1.0, 0]))],
    ),
    "ptd": ({}, [Defining(mixes_a_t_for_each_image, "methods.ptd.mix_matrices", lambda _, matrices: matrices.mean(0))]),
    "bltm": (
        {},
        [PREDICTED_T, Defining(learns_t_from_confident_images, "methods.bltm.NOISE_BOUND", -1)],
    ),
    "meidtm": (
        {},
        [
            Defining(keeps_t_on_a_manifold, "methods.meidtm.MANIFOLD_WEIGHT", 0),
            Defining(leaves_out_the_least_confident, "methods.meidtm.KEPT_SHARE", 1),
        ],
    ),
    "dividemix": (LONG, [DIVISION]),
    "ctrr": (RATE | SHORT, [CONTRAST]),
    "causalnl": (RATE | SHORT, [GENERATION, Defining(drops_beside_the_autoencoder, *KEEP_ALL)]),
    "instancegm": (SHORT, [Defining(generates_image_and_label, "methods.instancegm.InstanceGM.loss", DivideMix.loss)]),
    "selfie": (
        RATE,
        [
            Defining(trains_on_its_own_predictions, "methods.selfie.MAX_UNCERTAINTY", -1),
            Defining(
                drops_large_losses_that_it_cannot_repair, "methods.selfie.smallest", lambda losses, _: losses >= 0
            ),
        ],
    ),
    "plc": (LONG, [Defining(trains_on_its_own_predictions, "methods.plc.correct", lambda _, labels, __: labels)]),
    "nested": (
        SHORT,
        [Defining(keeps_a_random_number_of_features, "methods.nested.keep_first", lambda features, count: features)],
    ),
    "nested co-teaching": (
        {**RATE, **SHORT, "variant": "co-teaching"},
        [Defining(drops_within_each_half, "methods.nested.kept_count", lambda count, _: count)],
    ),
    "ncr": (SHORT, [Defining(follows_its_neighbours, "methods.ncr.WEIGHT", 0.0)]),
    "dropout": (SHORT, [Defining(drops_features_in_training, "methods.dropout.CHANCE", 0)]),
    "plm-dividemix": (LONG, [PARTS, DIVISION]),
    "plm-ctrr": (SHORT, [PARTS, CONTRAST]),
    "plm-bltm": (SHORT, [PARTS, PREDICTED_T]),
    "plm-causalnl": (SHORT, [PARTS, GENERATION]),
    "plm-causalnl co-teaching": ({**SHORT, "variant": "co-teaching"}, [PARTS]),
}
"""The first word of a name is the method."""


@pytest.fixture
def run_case(tmp_path, digits, backbone):
    def run(case):
        count = 400 if "frozen" in case else 140  # random weights give weak features
        images, true_labels = (values[digits[1] < CLASSES][:count] for values in digits)
        labels = true_labels.copy()
        labels[::4] = (labels[::4] + 1 + np.arange(count // 4) % 2) % CLASSES
        options = {"model": "lenet5", "flip": False, "pad": 0, "epochs": 6, "batch_size": 16, "lr": 0.002}
        options |= CASES[case][0]
        if options["model"] == "backbone":
            options["model"] = backbone
        return trace_run(images, labels, true_labels, tmp_path, method=case.split()[0], **options)

    return run


def test_every_method_and_variant_has_a_case():
    for name, method in METHODS.items():
        assert {name, *(f"{name} {variant}" for variant in method.variants)} <= CASES.keys()


@pytest.mark.parametrize("case", CASES)
def test_the_method_takes_its_defining_steps(run_case, case):
    trace = run_case(case)
    for step in CASES[case][1]:
        step.check(trace)


@pytest.mark.parametrize(
    ("case", "step"),
    [pytest.param(case, step, id=f"{case}-{step.check.__name__}") for case in CASES for step in CASES[case][1]],
)
def test_the_check_fails_with_the_step_switched_off(run_case, monkeypatch, case, step):
    monkeypatch.setattr(f"fastplm.{step.target}", step.replacement)
    trace = run_case(case)
    with pytest.raises(AssertionError):
        step.check(trace)
