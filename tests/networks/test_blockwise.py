import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tomoloop.networks import blockwise
from tomoloop.networks.layers import for_prediction
from tomoloop.networks.residual import ResidualUNet
from tomoloop.settings.networks import ResidualSpec

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@given(
    shape=st.tuples(*[st.integers(2, 13)] * 3),
    geometry=st.sampled_from([(3, 1, 1), (1, 1, 0), (3, 2, 0)]),
    channels=st.sampled_from([[1], [24], [24, 8]]),
    batch=st.integers(1, 2),
    bias=st.booleans(),
    spent=st.booleans(),
)
@torch.no_grad()
def test_blocks_give_what_one_convolution_gives(shape, geometry, channels, batch, bias, spent):
    torch.manual_seed(0)
    conv = nn.Conv3d(sum(channels), 24, *geometry, bias=bias)
    whole = torch.randn(batch, sum(channels), *shape)
    parts = [part.clone() for part in whole.split(channels, 1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blockwise, "PLANE", 500)
        found = blockwise.convolve(conv, parts, spent)
    expected = conv(nn.functional.pad(whole, (0, conv.stride[0] - 1) * 3))
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)
    assert spent or torch.equal(torch.cat(parts, 1), whole)


@pytest.mark.parametrize(("norm", "denoiser"), [("group", False), ("batch", True)])
def test_a_network_gives_the_same_in_blocks_and_spares_its_input(norm, denoiser, monkeypatch):
    torch.manual_seed(0)
    network = ResidualUNet(ResidualSpec(widths=(24, 32, 48), norm=norm, denoiser=denoiser))
    x = torch.randn(2, 1, 20, 24, 12)
    network(x)  # Moves the batch norms' statistics, so that folding leaves a bias.
    expected, given_x = network.eval()(x), x.clone()
    monkeypatch.setattr(blockwise, "LARGE", 0)
    monkeypatch.setattr(blockwise, "PLANE", 4000)
    with torch.no_grad():
        found = for_prediction(network)(given_x)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert not torch.equal(found, expected)
    assert torch.equal(given_x, x)
