"""Each compared method's formulas against worked values."""

import math

import pytest
import timm
import torch
from torch import tensor

from fastplm.data.noise import symmetric
from fastplm.loaders import Batch
from fastplm.losses import forward_loss, noisy_log_probs
from fastplm.methods import (
    bltm,
    causalnl,
    class2simi,
    ctrr,
    decoupling,
    dividemix,
    dmi,
    dropout,
    meidtm,
    nested,
    plc,
    ptd,
    selfie,
    volminnet,
)
from fastplm.methods.shared import generative, revision, selection
from fastplm.methods.shared.masking import masked_logits
from fastplm.methods.shared.part_stages import Parts
from fastplm.methods.shared.selection import masked_mean, smallest
from fastplm.methods.stages import LabelTerm
from fastplm.models.building import create_model
from fastplm.models.network import Network
from fastplm.transition import from_dual_t, is_pair_like

T, LOGITS, Y = tensor([[0.8, 0.2], [0.3, 0.7]]), tensor([[0.9, 0.1]]).log(), tensor([1])


def close(found, expected):
    torch.testing.assert_close(torch.as_tensor(found).float(), tensor(expected).float(), atol=2e-6, rtol=1e-5)


def two_columns(*first):
    return torch.stack([tensor(first), 1 - tensor(first)], 1)


def test_dual_t():
    probs = two_columns(0.99, 0.9, 0.8, 0.3, 0.2, 0.05)
    close(from_dual_t(probs, tensor([0, 0, 1, 1, 1, 1]), 1, False), [[0.66, 0.34], [0.033333, 0.966667]])


def test_t_revision_and_plm_r():
    def weight(transition):
        return revision.importance(LOGITS, noisy_log_probs(LOGITS, transition), Y)

    close(weight(T), [0.4])
    close(weight(T) * forward_loss(LOGITS, T, Y), [0.554518])
    slack = revision.Slack(2)
    slack.change.data[0, 1] = 0.2
    loss = weight(slack(T)) * -LOGITS[0, 1]
    close(loss, [0.62232])
    loss.backward()
    assert slack.change.grad.abs().min() > 0


def test_volminnet():
    start = volminnet.LearnedTransition(10)()
    close(start[0, :2], [0.482433, 0.057507])
    close(volminnet.log_volume(start), -7.702569)
    assert volminnet.log_volume(volminnet.LearnedTransition(100)()).isfinite()


def test_decoupling():
    losses = tensor([1.0, 2, 3, 4])
    close(decoupling.loss_where(losses, tensor([False, True, False, True])), 3)
    close(decoupling.loss_where(losses, torch.zeros(4, dtype=torch.bool)), 0)
    close(decoupling.loss_where(torch.ones(40), torch.arange(40) == 0), 0.25)


def test_co_teaching():
    losses = tensor([0.1, 2, 0.3, 1]), tensor([1.5, 0.2, 0.4, 3])
    close(selection.exchange(losses, losses, selection.kept_count(4, 0.5)), [1.15, 0.95])
    assert selection.kept_count(4, 0.99) == 1


def test_equal_losses_and_empty_selections():
    assert smallest(torch.ones(4), 2).tolist() == [True, True, False, False]
    assert masked_mean(torch.ones(4), smallest(torch.ones(4), 0)) == 0
    assert dividemix.clean_chances(torch.ones(9)).tolist() == [1] * 9


@pytest.mark.parametrize(("steps", "start", "end"), [(300, 100, 200), (12_000, 400, 3_600), (100_000, 2_000, 18_000)])
def test_co_teaching_drops_nothing_until_the_classes_could_be_learned(steps, start, end):
    shares = [selection.dropped_share(step, steps) for step in (0, start, (start + end) / 2, end, steps)]
    assert shares == pytest.approx([0, 0, 0.5, 1, 1])


def test_dmi():
    probs = two_columns(0.9, 0.8, 0.3, 0.4).requires_grad_()
    close(dmi.dmi_loss(probs, tensor([0, 0, 1, 1])), -0.693647)
    dmi.dmi_loss(probs, tensor([0, 0, 0, 0])).backward()
    assert not probs.grad.any()


@pytest.mark.parametrize(("last", "nearly_singular"), [(0.4, False), (0.899, True)])
def test_dmi_survives_a_nearly_singular_batch(last, nearly_singular):
    logits = two_columns(0.9, 0.8, 0.8, last).log().requires_grad_()
    losses = [dmi.dmi_loss(logits.softmax(1), tensor([0, 0, 1, 1])) for _ in range(2)]
    losses[1] = dmi.clipped(losses[1], logits)
    plain, bounded = (torch.autograd.grad(loss, logits)[0] for loss in losses)
    assert losses[0] == losses[1] and (plain.norm() > 100) == nearly_singular
    torch.testing.assert_close(bounded, plain * min(1, dmi.MAX_GRADIENT / plain.norm()))


def test_class2simi():
    close(class2simi.pair_chances(T), [0.63, 0.38])
    close(class2simi.pair_chances(tensor(symmetric(10, 0.4))), [0.377778, 0.069136])
    losses = class2simi.pair_loss(torch.eye(2), tensor([0, 1]), *class2simi.pair_chances(T))
    close(losses[0], [-math.log(0.63), -math.log(0.62)])


def test_ptd():
    matrices = tensor([[[0.8, 0.2], [0.3, 0.7]], [[0.4, 0.6], [0.1, 0.9]]])
    close(ptd.mix_matrices(tensor([[0.25, 0.75]]), matrices)[0, 0], [0.5, 0.5])
    mix = two_columns(0.9, 0.5, 0.1).expand(2, 3, 2)
    fitted = ptd.fit_matrices(mix, torch.einsum("ikr,rij->ikj", mix, matrices))
    torch.testing.assert_close(fitted, matrices, atol=0.01, rtol=0)
    mix = ptd.factorise(torch.eye(2).repeat(10, 3) - 0.5, 2, seed=0)
    assert mix.min() >= 0 and mix[0].argmax() != mix[1].argmax()
    close(mix.sum(1), [1] * 20)


def test_bltm():
    close(forward_loss(LOGITS, revision.Slack(2)(T[None]), Y), [1.386294])
    sure, unsure = torch.linspace(0.55, 0.95, 41), torch.linspace(0.36, 0.49, 30)
    kept = bltm.distil(two_columns(*(sure + 0.001).tolist(), *unsure.tolist()))
    assert kept.tolist() == [False] * 10 + [True] * 31 + [True] * 10 + [False] * 20


def test_meidtm():
    probs = two_columns(0.9, 0.2)
    close(meidtm.manifold_loss(probs, torch.stack([T, torch.eye(2)])), -0.086711)
    close(meidtm.TransitionFromProbs(2)(probs)[1], [[0.95, 0.05], [0.05, 0.95]])


def test_dividemix():
    close(dividemix.refine(two_columns(0.6), tensor([0]), tensor([0.5])), [[0.941176, 0.058824]])
    close(dividemix.prior_penalty(two_columns(0.8), tensor([0.5, 0.5])), 0.223144)
    assert (dividemix.clean_chances(tensor([0.1, 3, 0.2, 2.8, 0.15])) > 0.5).tolist() == [True, False] * 2 + [True]
    noises = [(10, 0.2, False), (10, 0.5, False), (10, 0.45, True), (100, 0.2, False), (100, 0.5, False)]
    assert [dividemix.unlabelled_weight(*noise) for noise in noises] == [0, 25, 0, 25, 150]
    assert is_pair_like(torch.eye(5) + torch.eye(5).roll(1, 1)) and not is_pair_like(tensor(symmetric(5, 0.4)))
    assert not is_pair_like(torch.eye(5))


def test_ctrr():
    close(ctrr.contrastive_loss(two_columns(0.9, 0.9), tensor([[0.9, 0.5], [0.5, 0.9]]), 0.4).mean(), -0.806803)
    close(ctrr.contrastive_loss(two_columns(0.9, 0.1), torch.ones(2, 2), 0.4), [-1, -1])


def test_causalnl_and_instancegm():
    close(generative.divergence(torch.ones(1, 1), torch.zeros(1, 1)), [0.5])
    close(generative.continuous_bernoulli_loss(tensor([0.5, 0.8]).logit(), torch.ones(2)), [0, -0.614316])
    logits, batch = LOGITS.repeat(2, 1), Batch(None, Y.repeat(2), None)
    branch = logits, generative.Explanation(torch.ones(2), torch.ones(2), logits)
    loss = causalnl.causal_loss((branch, branch, None), batch, 2, LabelTerm(), LabelTerm())
    close(loss, 2 * (2.302585 / 2 + 0.1 + 0.1 * 2.302585 + 0.02 * 2))


def test_the_joint_loss_as_a_hosts_term():
    parts, batch = Parts(None, tensor([[0] * 5]), None), Batch(None, Y, tensor([0]))
    log_q, u = tensor([[0.58, 0.42]]).log(), tensor([[0.9, 0.2, 0.3, 0.6]]).logit()
    close(parts.loss(log_q, u, batch), [0.656933])
    parts.weight = 0
    assert 2 * parts.loss(log_q, u, batch) == LabelTerm().loss(log_q, u, batch)


def test_selfie():
    mode, uncertainty = selfie.vote(tensor([[3] * 14 + [1], [7] * 15]), 10)
    assert mode.tolist() == [3, 7] and (uncertainty <= selfie.MAX_UNCERTAINTY).tolist() == [False, True]
    close(uncertainty, [0.106372, 0])


def test_plc():
    probs, labels = tensor([[0.7, 0.2, 0.1], [0, 0, 0]]), tensor([1, 2])
    assert [plc.correct(probs, labels, threshold).tolist() for threshold in (0.3, 0.28)] == [[0, 2], [1, 2]]


def test_nested():
    close(nested.width_chances(3, 2), [0.622006, 0.293815, 0.084179])
    assert nested.keep_first(torch.ones(1, 3, 1, 1), 2).flatten().tolist() == [1, 1, 0]


def test_dropout_only_in_training_and_on_both_of_vggs_wide_layers():
    torch.manual_seed(0)
    network, images = Network(create_model("lenet5", 3, 28, False)), torch.randn(4, 1, 28, 28)
    dropped = dropout.Dropped(network)
    assert not torch.allclose(dropped.train()(images), network(images))
    torch.testing.assert_close(dropped.eval()(images), network(images))
    with torch.device("meta"):
        vgg, widths = Network(timm.create_model("vgg11_bn", num_classes=3)), []
        masked_logits(vgg, torch.zeros(2, 3, 32, 32), *[lambda rows: widths.append(rows.shape[1]) or rows] * 2)
    assert widths == [4096, 4096]
