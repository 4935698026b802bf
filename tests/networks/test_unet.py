import numpy as np
import pytest
import torch

from tomoloop.geometry import Region
from tomoloop.networks.layers import for_prediction
from tomoloop.networks.plan import MIN_CELLS, PRESETS, Data, plan
from tomoloop.networks.unet import UNet
from tomoloop.settings.design import DesignSettings

CUBIC = (10, 10, 10)


def small(crop=(32, 64, 64), voxel_size=CUBIC):
    torch.manual_seed(0)
    return UNet(plan(DesignSettings(), "small", Data(crop, 1, 2, voxel_size), PRESETS, crop)[1])


@pytest.mark.parametrize("arch", PRESETS)
@pytest.mark.parametrize(
    "box", [(128, 128, 128), (20, 256, 256), (3, 300, 300), (1, 90, 70), (17, 19, 23), (2, 3, 3)]
)
def test_every_plan_fits_its_crop_and_never_convolves_a_sliver(arch, box):
    crop, spec = plan(DesignSettings(), arch, Data(box, 1, 2, CUBIC), PRESETS, None)
    cells = crop
    assert all(np.less_equal(crop, box))
    for level in spec.levels:
        cells = np.divide(cells, level.stride)
        assert all(n >= MIN_CELLS for n, k in zip(cells, level.kernel, strict=True) if k > 1)
    with torch.device("meta"):
        assert UNet(spec)(torch.empty(2, 1, *crop)).shape == (2, 2, *crop)


def test_coarse_slices_are_not_halved_until_the_rest_has_caught_up():
    strides = [level.stride[0] for level in small(voxel_size=(40, 10, 10)).levels]
    assert strides[:3] == [1, 1, 2]


@pytest.mark.parametrize("crop", [(32, 64, 64), (8, 32, 32), (1, 32, 32)])
def test_context_is_exactly_what_the_output_depends_on(crop):
    network = small(crop).eval()
    for parameter in network.parameters():
        parameter.data.abs_()  # So that no ReLU hides a path.
    core = Region.of(network.multiple, np.multiply(network.multiple, (6, 5, 5)))
    x = torch.ones(1, 1, *np.multiply(network.multiple, (13, 11, 11)), requires_grad=True)
    network(x)[core.index].sum().backward()
    reached = x.grad[0, 0].nonzero()
    assert network.context(core) == Region.between(reached.amin(0), reached.amax(0) + 1)


def test_folding_norms_and_keeping_a_part_change_nothing():
    network, x, part = small(), torch.randn(1, 1, 40, 96, 80), Region((19, 3, 50), (20, 41, 80))
    network(x * 3 + 1)  # Gives the norms some statistics.
    with torch.no_grad():
        torch.testing.assert_close(
            for_prediction(network)(x, part), network.eval()(x)[part.index], atol=1e-4, rtol=0
        )
