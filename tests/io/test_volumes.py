import errno
import gzip
import io
import struct

import mrcfile
import numpy as np
import psutil
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tomoloop import TomoloopError, Volume, read_volume, write_volume
from tomoloop.io.arrays import Computed, turned_about_x
from tomoloop.io.atomic import staged
from tomoloop.io.mrc import new_mrc
from tomoloop.io.volumes import find_volumes

RAMP = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)


def patch(path, offset, raw):
    data = bytearray(path.read_bytes())
    data[offset : offset + len(raw)] = raw
    path.write_bytes(data)


@given(
    npst.arrays(
        st.sampled_from(["u1", "i1", "i2", "u2", "f2", "f4", "?"]),
        npst.array_shapes(min_dims=3, max_dims=3),
    ),
    st.sampled_from([".mrc", ".tif"]),
    st.sampled_from([None, (7.5, 7.5, 7.5), (40, 4.2, 4.2)]),
)
def test_write_then_read_is_the_identity(tmp_path_factory, values, suffix, size):
    path = tmp_path_factory.mktemp("volume") / f"a{suffix}"
    write_volume(path, Volume(values, size))
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.data[...], values)
    if size and len(values) > 1:
        assert volume.voxel_size == pytest.approx(size)
    assert (volume.voxel_size is None) == (size is None)


@pytest.mark.parametrize("suffix", [".mrc", ".tif"])
@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f8", "i8", ">i2"])
def test_every_type_can_be_written(save, suffix, dtype):
    values = (RAMP * 2).astype(dtype)
    assert np.array_equal(read_volume(save(f"a{suffix}", values)).data[...], values)


def test_outputs_are_valid_and_keep_their_place(save):
    path = save("a.mrc", RAMP + 1000, (3, 2, 2), origin=(30, 20, 10), first_index=(3, 2, 1))
    assert mrcfile.validate(path, io.StringIO())
    with mrcfile.open(path) as mrc:
        assert mrc.voxel_size.item() == (2, 2, 3)
        assert mrc.header.origin.item() == (10, 20, 30)
        assert mrc.header.nxstart == 1
    assert read_volume(path).origin == (30, 20, 10)


@pytest.mark.parametrize(
    ("dtype", "offset", "gain"),
    [("i1", 0, 127), ("f2", 0, 6e4), ("f4", 1e6, 1), ("f4", 0, 1e30), ("f4", 0, 1e-30)],
)
@pytest.mark.parametrize("start", [slice(1), slice(140_000)])
def test_the_header_has_the_true_statistics(save, rng, dtype, offset, gain, start):
    values = (offset + gain * rng.random(500_000)).astype(dtype)
    values[start] = offset + gain
    with mrcfile.open(save("a.mrc", values.reshape(5, 250, 400))) as mrc:
        found = [float(mrc.header[name]) for name in ("dmin", "dmax", "dmean", "rms")]
    exact = values.astype(float)
    np.testing.assert_allclose(found, [exact.min(), exact.max(), exact.mean(), exact.std()], 1e-5)


def test_files_are_mapped_read_only(save):
    for name in ("a.mrc", "a.tif"):
        data = read_volume(save(name, RAMP)).data
        assert not data.flags.owndata
        assert not data.flags.writeable


@pytest.mark.parametrize("stamp", [b"\x11\x11\0\0", b"\0\0\0\0", b"DD\0\0"])
def test_big_endian_files_open_whatever_their_stamp_says(tmp_path, stamp):
    path = tmp_path / "é tomo.REC"
    with mrcfile.new(path, RAMP.astype(">f4")) as mrc:
        mrc.voxel_size = 5
    patch(path, 208, b"\0\0\0\0" + stamp)
    volume = read_volume(path)
    assert volume.data.dtype.isnative
    assert (volume.name, volume.voxel_size) == ("é tomo", (5, 5, 5))
    assert np.array_equal(volume.data[...], RAMP)


def test_permuted_axes_are_put_back(tmp_path):
    # Columns run along z, rows along x and sections along y.
    with mrcfile.new(tmp_path / "a.map", RAMP.transpose(1, 2, 0).copy()) as mrc:
        mrc.header.mapc, mrc.header.mapr, mrc.header.maps = 3, 1, 2
    assert np.array_equal(read_volume(tmp_path / "a.map").data, RAMP)


@pytest.mark.parametrize(("flags", "shown"), [(1, [0, 128, 255]), (0, [128, 0, 127])])
def test_bytes_have_the_values_that_imod_shows(tmp_path, flags, shown):
    mrcfile.write(tmp_path / "a.mrc", np.array([[[-128, 0, 127]]], np.int8))
    patch(tmp_path / "a.mrc", 152, struct.pack("<ii", 1146047817, flags))
    assert read_volume(tmp_path / "a.mrc").data[...].ravel().tolist() == shown


def test_signed_bytes_with_stale_statistics_do_not_wrap(tmp_path, rng):
    values = rng.normal(0, 20, (3, 32, 32)).astype(np.int8)
    mrcfile.write(tmp_path / "a.mrc", values)
    patch(tmp_path / "a.mrc", 76, bytes(12))
    assert np.array_equal(read_volume(tmp_path / "a.mrc").data, values)


@pytest.mark.parametrize("name", ["a.mrc", "a.tif"])
def test_a_short_file_is_named_with_its_sizes(save, name):
    path = save(name, np.ones((20, 30, 30), np.float32))
    path.write_bytes(path.read_bytes()[:30000])
    with pytest.raises(
        TomoloopError, match=rf"{name} is cut short.* 7\d{{4}} bytes and it has 30000"
    ):
        read_volume(path)


def test_gzip_and_tiff_written_slice_by_slice(save, tmp_path):
    (tmp_path / "b.MRC.GZ").write_bytes(gzip.compress(save("a.mrc", RAMP).read_bytes()))
    for plane in RAMP:
        tifffile.imwrite(tmp_path / "c.tiff", plane, append=True, compression="zlib")
    for name in ("b.MRC.GZ", "c.tiff"):
        assert np.array_equal(read_volume(tmp_path / name).data, RAMP)


def test_colour_becomes_channels_which_are_not_written_as_their_mean(tmp_path, rng):
    colours = rng.integers(256, size=(8, 9, 3), dtype=np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", colours)
    volume = read_volume(tmp_path / "a.tif")
    assert np.array_equal(np.stack(volume.channels, -1)[0], colours)
    for _ in range(2):
        tifffile.imwrite(tmp_path / "slices.tif", colours, append=True)
    assert read_volume(tmp_path / "slices.tif").channels[2].shape == (2, 8, 9)
    with pytest.raises(TomoloopError, match="several channels"):
        write_volume(tmp_path / "b.mrc", volume)


def test_folders_globs_and_lists(save, tmp_path):
    files = [save(f"in/TS_{n}.mrc", RAMP) for n in (2, 10)]
    (tmp_path / "in" / "._TS_2.mrc").write_bytes(b"resource fork")
    (tmp_path / "in" / "list.txt").write_bytes(
        '\ufeff# two\r\nTS_2.mrc \r\n\r\n"TS_10.mrc"\r\n'.encode()
    )
    for item in ("in", "in/TS_*.mrc", "in/list.txt"):
        assert find_volumes([tmp_path / item, files[0]]) == files
    with pytest.raises(TomoloopError, match="Found no"):
        find_volumes(["in/*.rec"])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(save, tmp_path):
    path = save("a.mrc", RAMP)

    def fill_the_disk():
        with staged(path) as partial:
            partial.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "full")

    with pytest.raises(TomoloopError, match="No room to write"):
        fill_the_disk()
    assert list(tmp_path.iterdir()) == [path]
    assert np.array_equal(read_volume(path).data, RAMP)


def test_where_maps_lock_files_a_result_is_not_left_mapped(tmp_path, monkeypatch):
    def mapped():
        return [one.path for one in psutil.Process().memory_maps() if str(tmp_path) in one.path]

    if not hasattr(psutil.Process, "memory_maps"):
        pytest.skip("This system does not list maps")
    monkeypatch.setattr("tomoloop.io.mrc.MAPS_LOCK_FILES", True)
    held = []
    with new_mrc(tmp_path / "a.mrc", Volume(RAMP, stamp="0123"), np.float32) as data:
        data[:] = RAMP
        held += [data, mapped()]
        del data
    assert held.pop()
    result = read_volume(tmp_path / "a.mrc")
    plane, left = result.data[2], mapped()
    held.clear()
    assert not left
    assert np.array_equal(plane, RAMP[2])


def test_a_write_sweeps_up_after_a_killed_one(save, tmp_path):
    (tmp_path / ".a.mrc.0123abcd.partial").write_bytes(b"half")
    assert [save("a.mrc", RAMP)] == list(tmp_path.iterdir())


def test_turning_is_a_rotation_and_not_a_mirror():
    marks = np.zeros((3, 4, 5), int)
    marks[0, 0, 0], marks[1, 0, 0], marks[0, 1, 0], marks[0, 0, 1] = 1, 2, 3, 4
    corner, *tips = (np.argwhere(turned_about_x(marks) == mark)[0] for mark in (1, 2, 3, 4))
    assert np.linalg.det(np.array(tips) - corner) == pytest.approx(1)


@given(npst.basic_indices(RAMP.shape, allow_newaxis=False))
def test_computed_arrays_slice_like_numpy(index):
    computed = Computed(RAMP.shape, np.float32, lambda region: RAMP[region.index])
    assert np.array_equal(computed[index], RAMP[index])
