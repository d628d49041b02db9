import pytest
import torch

from fastplm.models.cpu_kernels import SmallMapConv, speed_up_small_maps
from fastplm.models.small_networks import LeNet


def test_lenets_banded_layer_is_its_convolution():
    model, images = LeNet(), torch.randn(3, 1, 28, 28)
    torch.testing.assert_close(model._first_layer_as_product(images), torch.max_pool2d(model.conv1(images), 2))


@pytest.mark.parametrize(
    ("height", "width", "stride"), [(1, 1, 1), (2, 2, 1), (2, 1, 1), (3, 4, 1), (2, 2, 2), (7, 8, 2)]
)
def test_small_map_convolutions_and_their_gradients(height, width, stride):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(256, 5, 3, stride, 1, bias=False)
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
