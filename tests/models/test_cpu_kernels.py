import pytest
import torch

from fastplm.models.cpu_kernels import SmallMapConv, speed_up_small_maps


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 2), (2, 1), (3, 4)])
def test_small_map_convolutions_and_their_gradients(height, width):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(256, 5, 3, 1, 1, bias=False)
    maps = torch.randn(3, 256, height, width, requires_grad=True)

    def step():
        outputs = layer(maps).float()
        return outputs, *torch.autograd.grad(outputs.sin().sum(), (maps, layer.weight))

    expected = step()
    speed_up_small_maps(layer)
    with torch.autocast("cpu"):
        for found, exact in zip(step(), expected, strict=True):
            assert found.shape == exact.shape and (found - exact).norm() < 0.02 * exact.norm()
    assert type(layer) is SmallMapConv
