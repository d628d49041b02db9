import pytest
import torch

from fastplm.config import Config
from fastplm.config.defaults import Workload, resolve
from fastplm.engine.optimizers import published_plan, start_momenta
from fastplm.methods.shared.part_stages import epochs_before_thaw
from fastplm.models.building import describe


def test_published_rates_and_thaw():
    def rates(**options):
        chosen = resolve(Config(schedule="paper", **options), describe("lenet5"), Workload(999, 2, False))
        plan = published_plan(chosen, [[torch.zeros(1)]], chosen.lr, chosen.epochs)
        return [plan.rate(epoch + 0.5) for epoch in plan.epochs]

    assert rates(epochs=30, milestones=(1 / 3, 2 / 3)) == pytest.approx([1] * 10 + [0.1] * 10 + [0.01] * 10)
    assert rates(epochs=1, milestones=(1 / 3, 2 / 3)) == [1]
    assert rates(epochs=3) == pytest.approx([1, 0.75, 0.25])
    assert [epochs_before_thaw(epochs) for epochs in (1, 6, 30, 50)] == [0, 1, 6, 11]


def test_a_first_step_that_the_scaler_skips_leaves_the_momenta_at_zero():
    weight = torch.nn.Parameter(torch.zeros(1000))
    optimizer = torch.optim.SGD([weight], 1.0, momentum=0.9, fused=True)
    start_momenta(optimizer)
    assert not optimizer.state[weight]["momentum_buffer"].any()
    scaler = torch.amp.GradScaler("cpu")
    for gradient in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale((gradient * weight).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight == -1).all()
