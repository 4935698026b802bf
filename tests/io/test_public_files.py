"""Every public sample opens with the values that other readers find, or says why it does not."""

import imodmodel
import mrcfile
import numpy as np
import pytest
import starfile
import tifffile

from tomoloop import TomoloopError, Volume, read_volume
from tomoloop.io.centres import read_centres
from tomoloop.io.labels import LabelVolume
from tomoloop.io.picks import read_series

VOXEL_SIZES = {
    "test_blob_detect": 19.3154,
    "test_image_membrane": 19.7333,
    "pyto_synapse": 16.84,
    "13pf": 10.52,
    "14pf": 10.52,
    "mrc2D": 23.2,
    "mrc3D": 23.2,
    "rec3D": 23.2,
    "3001": (0.45875, 0.3925, 0.44825),
    "3197": 11.4,
}
PIXEL_SIZES = {
    "relion_3.0": [5.364],
    "relion_3.1_optics2": [2.446, 3.446],
    "relion_4.0": [1.971],
    "warp2_particles_matching": [4],
    "one_loop": [5],
}


def check_volume(path):
    volume = read_volume(path)
    if path.suffix == ".tif":
        expected = tifffile.imread(path)
    else:
        with mrcfile.open(path, permissive=True) as mrc:
            expected = mrc.data.transpose(2, 0, 1) if "3001" in path.name else mrc.data
        if expected.dtype == np.int8:
            shown_by_imod = path.parent.name == "imod_crops"
            expected = expected.astype(int) + 128 if shown_by_imod else expected.view(np.uint8)
    assert np.array_equal(volume.data[...].squeeze(), expected.squeeze()), path
    size = next((size for name, size in VOXEL_SIZES.items() if name in path.name), None)
    assert volume.voxel_size == (size and pytest.approx(np.broadcast_to(size, 3), 1e-5)), path
    if "mask" in path.name:
        assert LabelVolume.read(volume).values == [0, 1], path


def check_model(path):
    expected = imodmodel.read(path)[["z", "y", "x"]].to_numpy() - (0, 0.5, 0.5)
    np.testing.assert_allclose(read_centres(path).pixels, expected, atol=1e-4)


def check_star(path):
    text = path.read_text()
    if "CoordinateZ" not in text:
        with pytest.raises(TomoloopError, match=f"{path.name} holds no 3D coordinates"):
            read_centres(path)
        return
    found, blocks = read_centres(path), starfile.read(path, always_dict=True).values()
    column = "rlnCenteredCoordinate{}Angst" if "Centered" in text else "rlnCoordinate{}"
    columns = [column.format(axis) for axis in "ZYX"]
    expected = np.concatenate([block[columns] for block in blocks if columns[0] in block])
    if found.centred:
        (table,) = (block for block in blocks if columns[0] in block)
        origins = table.filter(like="rlnOrigin").to_numpy(float)
        moved = np.linalg.norm(found.angstroms - expected, axis=1)
        np.testing.assert_allclose(moved, np.linalg.norm(origins, axis=1), atol=1e-6)
    else:
        assert np.array_equal(found.pixels, expected), path
    assert np.unique(found.pixel_size).tolist() == PIXEL_SIZES.get(path.stem, [None]), path


@pytest.mark.filterwarnings("ignore::RuntimeWarning:mrcfile")
@pytest.mark.parametrize("folder", ["formats", "cryoet"])
def test_every_file(public_data, folder):
    files = [path for path in sorted((public_data / folder).rglob("*")) if path.is_file()]
    assert len(files) > 10
    for path in files:
        {".star": check_star, ".mod": check_model}.get(path.suffix, check_volume)(path)


def test_unsigned_bytes_are_those_of_the_tiff(public_data):
    folder = public_data / "formats" / "mrc_unsigned_byte"
    for name in ("mrc3D.mrc", "rec3D.rec"):
        assert np.array_equal(
            read_volume(folder / name).data, tifffile.imread(folder / "tif3D.tif")
        )


def test_warps_particles_fill_the_tomograms_that_it_describes(public_data):
    folder = public_data / "formats" / "star" / "cryocat"
    series = read_series(folder / "warp2_matching_tomograms.star")[0]
    shape = np.multiply(series.size, series.pixel_size / 10).astype(int)
    volume = Volume(np.broadcast_to(0, shape), 10)
    farthest = read_centres(folder / "warp2_particles_matching.star").in_voxels(volume).max(0)
    assert farthest / shape == pytest.approx([0.92] * 3, abs=0.05)
