from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tomoloop.engine.devices import choose_device
from tomoloop.engine.predict import Predictor
from tomoloop.engine.tiling import ExactTiling, OverlapTiling, best_tile
from tomoloop.events import run
from tomoloop.geometry import Region
from tomoloop.networks.plan import PRESETS, Data, plan
from tomoloop.networks.unet import UNet
from tomoloop.ops.orient import ORIENTATIONS
from tomoloop.ops.resample import Resampler
from tomoloop.settings.design import DesignSettings


@dataclass
class Image:
    values: torch.Tensor
    shape: tuple

    @property
    def native_shape(self):
        return tuple(self.values.shape[1:])

    @property
    def back(self):
        return Resampler(self.shape, self.native_shape)

    def read(self, region):
        return Resampler(self.native_shape, self.shape).read(
            lambda part: self.values[part.index], region
        )


class Identity:
    multiple = (2, 4, 4)

    def __init__(self, limit=np.inf):
        self.limit = limit

    def context(self, region):
        return region.grown(1)

    def memory(self, window, kept):
        return window

    def __call__(self, x, keep):
        if x.numel() > self.limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x[keep.index].clone()


def predict(
    network, image, tile=None, listener=lambda event: None, tta=1, smallest=(1, 1, 1), tiling=None
):
    pieces = []
    tiling = tiling or ExactTiling(network.multiple, network.context, smallest, tile)
    predictor = Predictor(
        network,
        network.memory,
        tiling,
        choose_device("cpu"),
        lambda output, _: output,
        ORIENTATIONS[:tta],
    )
    run(predictor.run(image, lambda *piece: pieces.append(piece), ""), listener)
    result = torch.full((len(pieces[0][1]), *image.native_shape), torch.nan)
    for region, values in pieces:
        assert result[region.index].isnan().all()
        result[region.index] = values
    return result


sizes = st.tuples(st.integers(1, 40), st.integers(1, 70), st.integers(1, 70))


@given(
    sizes,
    st.sampled_from([(16, 16, 16), (1, 16, 16)]),
    st.sampled_from([1, 2]),
    st.sampled_from([1, 0.6, 1.3]),
)
def test_tiled_equals_untiled(shape, crop, tta, zoom):
    torch.manual_seed(0)
    network = UNet(plan(DesignSettings(), "small", Data(crop, 1, 3), PRESETS, crop)[1]).eval()
    image = Image(torch.randn(1, *shape), tuple(int(np.ceil(n * zoom)) for n in shape))
    whole, tiled = (
        predict(network, image, tile, tta=tta, smallest=crop) for tile in ((99,) * 3, (13, 22, 27))
    )
    torch.testing.assert_close(tiled, whole, atol=1e-5, rtol=0)


@pytest.mark.parametrize("tta", [1, 3, 16])
def test_every_voxel_returns_to_its_place(tta):
    image = Image(torch.rand(3, 7, 21, 18), (7, 21, 18))
    torch.testing.assert_close(predict(Identity(), image, (3, 9, 5), tta=tta), image.values)


@pytest.mark.parametrize("grid", [(20, 31, 27), (55, 70, 81)])
def test_resampling_there_and_back_shifts_nothing(grid):
    position = torch.tensor(np.indices((40, 50, 60))).float()
    inner = Region.of((40, 50, 60)).grown(-6).index
    error = (predict(Identity(), Image(position, grid), (16, 16, 16)) - position)[inner]
    assert error.abs().max() < 0.1


@given(sizes, st.sampled_from([0, 8, 32]), st.sampled_from([1, 0.6, 1.3]))
def test_overlapping_tiles_cover_the_volume_too(shape, overlap, zoom):
    image = Image(torch.rand(1, *shape), tuple(int(np.ceil(n * zoom)) for n in shape))
    tiled = predict(Identity(), image, tiling=OverlapTiling((32, 32, 64), overlap))
    assert not tiled.isnan().any()
    if overlap or zoom == 1:
        torch.testing.assert_close(tiled, predict(Identity(), image))


def test_running_out_of_memory_halves_the_tiles(heard):
    image = Image(torch.rand(1, 40, 64, 64), (40, 64, 64))
    assert torch.equal(predict(Identity(limit=60_000), image, listener=heard), image.values)
    assert "tiles of half the size" in heard.text


def test_automatic_tiles_fit_the_budget_without_being_tiny():
    whole = Region.of((310, 620, 620))

    def window(tile):
        return tile.grown(48) & whole

    size = best_tile(whole, (8, 16, 16), window, lambda read, kept: read / 30e6)
    windows = [window(tile).size for tile in whole.tiles(size)]
    assert max(windows) <= 30e6
    assert sum(windows) < 1.8 * whole.size
