"""Whatever happens to a file, its reader answers with data or with our own error."""

import gzip
import json
from pathlib import Path

import imodmodel
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from PIL import Image
from scipy.io import savemat

from tomoloop import TomoloopError, Volume, read_volume, write_volume
from tomoloop.io.centres import centres_for, read_centres
from tomoloop.io.documents import Document
from tomoloop.io.models import read_arrays, write_arrays
from tomoloop.io.picks import Picks, write_picks
from tomoloop.io.pictures import read_nuclei, read_picture
from tomoloop.io.project.paint import Paint
from tomoloop.settings import ExportSettings

RAMP = np.arange(4 * 5 * 6, dtype=np.uint8).reshape(4, 5, 6)
TRIALS = 150
WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\x7f", b"\0\0\1\0", b"9999"]
VALUES = [None, 0, -1, 1e30, 10**30, "", "..", "x", [], {}, [[]], [1, 2], True, float("nan")]

# Parsers warn of what they find odd, and then go on.
pytestmark = pytest.mark.filterwarnings("ignore")


def voxels(path):
    return read_volume(path).data[:1, :8, :8]


def write_plain(path):
    write_volume(path, Volume(RAMP, 10))


def write_packed(path):
    write_plain(path.with_suffix(""))
    path.write_bytes(gzip.compress(path.with_suffix("").read_bytes(), mtime=0))


def write_model(path, points=((1, 2, 3), (3, 2, 1))):
    write_picks(path, Picks(np.array(points)), Volume(RAMP), ExportSettings(format="imod"))


def write_paint(path):
    paint = Paint(path.parent, RAMP.shape)
    paint[...] = RAMP
    paint.save()


KINDS = {
    "a.mrc": (write_plain, voxels),
    "a.mrc.gz": (write_packed, voxels),
    "ome.tif": (write_plain, voxels),
    "imagej.tif": (lambda path: tifffile.imwrite(path, RAMP, imagej=True), voxels),
    "packed.tif": (lambda path: tifffile.imwrite(path, RAMP[0], compression="zlib"), voxels),
    "a.png": (lambda path: Image.fromarray(RAMP[0]).save(path), voxels),
    "a.npy": (lambda path: np.save(path, RAMP[0]), lambda path: read_picture(path).data),
    "a.mat": (
        lambda path: savemat(path, {"inst_map": RAMP[0]}, do_compression=True),
        lambda path: read_nuclei(path, None, (5, 6))[0],
    ),
    "a.mod": (write_model, lambda path: read_centres(path).pixels),
    "a.safetensors": (
        lambda path: write_arrays(path, {"a": RAMP}, Document()),
        lambda path: read_arrays(path)[0]["a"],
    ),
    "0_0_0.npz": (write_paint, lambda path: Paint(path.parent, RAMP.shape)[...]),
}


def is_refused(read, path):
    try:
        outcome = read(path)
    except TomoloopError as error:
        outcome = str(error)
    assert isinstance(outcome, np.ndarray) or path.name in outcome
    return isinstance(outcome, str)


@pytest.mark.parametrize("name", KINDS)
def test_damaged_bytes(tmp_path, rng, name):
    (write, read), path = KINDS[name], tmp_path / name
    write(path)
    assert not is_refused(read, path)
    whole, refused = path.read_bytes(), 0
    for trial in range(TRIALS):
        # Half of the damage falls on the first fields, which say most.
        at = rng.integers(len(whole) if trial % 2 else min(100, len(whole)))
        word = [*WORDS, rng.bytes(1), rng.bytes(4)][rng.integers(len(WORDS) + 2)]
        rest = word + whole[at + len(word) :] if trial % 7 else b""
        path.unlink()
        path.write_bytes(whole[:at] + rest)
        refused += is_refused(read, path)
    assert refused >= TRIALS // 10


def places(tree):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places(tree[key])


@pytest.mark.parametrize("name", [".zattrs", "0/.zarray", "zarr.json", "0/zarr.json"])
def test_damaged_zarr_metadata(tmp_path, save_zarr, rng, name):
    path = save_zarr(tmp_path / "a.zarr", RAMP, version=2 + name.endswith("json"))
    whole, refused = (path / name).read_text(), 0
    for _ in range(TRIALS // 2):
        found = list(places(tree := json.loads(whole)))
        parent, key = found[rng.integers(len(found))]
        parent[key] = VALUES[rng.integers(len(VALUES))]
        (path / name).write_text(json.dumps(tree))
        refused += is_refused(voxels, path)
    assert refused >= TRIALS // 10


def test_a_wrong_checksum_in_a_packed_file_is_noticed(tmp_path):
    write_packed(path := tmp_path / "a.mrc.gz")
    raw = path.read_bytes()
    path.write_bytes(raw[:-8] + bytes(4) + raw[-4:])
    with pytest.raises(TomoloopError, match="CRC"):
        read_volume(path)


def test_an_imod_model_without_its_end_is_cut_short(tmp_path):
    write_model(path := tmp_path / "a.mod")
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(TomoloopError, match="cut short"):
        read_centres(path)


@given(npst.arrays(float, st.tuples(st.integers(1, 5), st.just(3)), elements=st.floats(0, 4000)))
def test_imod_models_read_back(tmp_path_factory, points):
    write_model(path := tmp_path_factory.mktemp("model") / "a.mod", points)
    np.testing.assert_allclose(centres_for([Volume(RAMP)], [path])[0], points, atol=1e-3)
    assert len(imodmodel.read(path)) == len(points)


@given(
    st.dictionaries(
        st.text("ab.", min_size=1),
        npst.arrays(st.sampled_from(["f2", "f4", "i8"]), npst.array_shapes(min_dims=0)),
    )
)
def test_weights_read_back(tmp_path_factory, arrays):
    path = Path(tmp_path_factory.mktemp("weights"), "a.safetensors")
    write_arrays(path, {name: array.T for name, array in arrays.items()}, Document())
    np.testing.assert_equal(read_arrays(path)[0], {name: array.T for name, array in arrays.items()})
