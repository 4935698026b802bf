"""Small files that claim to be huge are refused in a process that has little memory."""

import gzip
import io
import json
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from tomoloop import TomoloopError, read_volume
from tomoloop.io import archives
from tomoloop.io.models import ModelCard

ONES = np.ones((2, 4, 4), np.float32)

READ_ALL = """
import json, resource, sys
from pathlib import Path
import h5py, psutil, zarr
from tomoloop import TomoloopError, read_volume
from tomoloop.io import keras, pictures, training_sets
from tomoloop.io.project.paint import Paint

readers = {
    ".tar": training_sets.read_set,
    ".h5": keras.read_keras,
    ".npy": pictures.read_picture,
    ".mat": lambda path: pictures.read_nuclei(path, None, ()),
    ".npz": lambda path: Paint(path.parent, (1, 1, 1))[...],
}
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20,) * 2)
outcomes = {}
for path in map(Path, sys.argv[1:]):
    try:
        outcomes[path.name] = str(readers.get(path.suffix, read_volume)(path).shape)
    except TomoloopError as error:
        outcomes[path.name] = str(error)
print(json.dumps(outcomes))
"""


def mrc_header(save, shape):
    return struct.pack("<3i", *shape[::-1]) + save("ones.mrc", ONES).read_bytes()[12:1024]


def sparse(path, header, length):
    with path.open("wb") as file:
        file.write(header)
        file.truncate(len(header) + length)


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "|u1", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


@pytest.mark.skipif(
    sys.platform != "linux", reason="Needs Linux's limit on memory, and sparse files"
)
def test_bloated_files_are_refused_and_a_huge_tomogram_opens(tmp_path, save, save_zarr):
    expected = {}

    def file(name, outcome):
        expected[name] = outcome
        return tmp_path / name

    real = (2000, 6000, 6000)
    sparse(file("real.mrc", str(real)), mrc_header(save, real), 4 * int(np.prod(real)))
    file("wide.mrc", "one slice").write_bytes(mrc_header(save, (1, 2**16, 2**16)))
    file("huge.mrc.gz", "limit of 4096").write_bytes(gzip.compress(mrc_header(save, (2**14,) * 3)))
    padded = gzip.compress(mrc_header(save, ONES.shape)) + gzip.compress(bytes(2**22)) * 500
    file("padded.mrc.gz", str(ONES.shape)).write_bytes(padded)

    tifffile.imwrite(
        path := file("wide.tif", "limit of 4 "), ONES[0], compression="zlib", metadata=None
    )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(2**16, dtype=4)
    tifffile.imwrite(
        path := file("deep.tif", "limit"),
        ONES,
        ome=True,
        photometric="minisblack",
        metadata={"axes": "ZYX"},
    )
    tifffile.tiffcomment(
        path, tifffile.tiffcomment(path).replace('SizeZ="2"', 'SizeZ="2000000000"')
    )

    Image.new("L", (1, 1)).save(path := file("wide.png", "exceeds limit"))
    raw = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + raw[24:29]
    path.write_bytes(raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:])

    for name, key, sides in (("wide", "shape", 2**15), ("chunky", "chunks", 2**11)):
        array = save_zarr(file(f"{name}.zarr", "over the limit"), ONES) / "0" / ".zarray"
        array.write_text(json.dumps(json.loads(array.read_text()) | {key: [sides] * 3}))

    sparse(file("wide.npy", "limit of 4 "), npy_header((2**17, 2**16)), 2**33)
    savemat(path := file("wide.mat", "limit of 4 "), {"inst_map": np.ones((3, 5))})
    path.write_bytes(
        path.read_bytes().replace(struct.pack("<ii", 3, 5), struct.pack("<ii", 2**15, 2**15))
    )
    with zipfile.ZipFile(file("0_0_0.npz", "16x128x128"), "w") as archive:
        archive.writestr("paint.npy", npy_header((2**12,) * 3))
    with h5py.File(file("wide.h5", "limit of 4 "), "w") as weights:
        weights.create_dataset("layer/kernel", (2**11,) * 3, np.float32, chunks=True)

    for name, kind, size in (
        ("huge", tarfile.REGTYPE, 2**43),
        ("named", tarfile.GNUTYPE_LONGNAME, 2**32),
    ):
        member = tarfile.TarInfo("y/a.mrc")
        member.type, member.size = kind, size
        raw = gzip.compress(member.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(bytes(2**22)) * 500
        file(f"{name}.tar", "over the limit").write_bytes(raw)

    run = subprocess.run(
        [sys.executable, "-c", READ_ALL, *expected], capture_output=True, text=True
    )
    assert not run.returncode, run.stderr
    outcomes = json.loads(run.stdout)
    assert not {name: outcomes[name] for name in expected if expected[name] not in outcomes[name]}


def test_what_does_not_fit_the_temporary_folder_is_not_unpacked(tmp_path, save, monkeypatch):
    (tmp_path / "a.mrc.gz").write_bytes(gzip.compress(save("a.mrc", ONES).read_bytes()))
    tifffile.imwrite(tmp_path / "a.tif", ONES, compression="zlib")
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 100}))
    for name in ("a.mrc.gz", "a.tif"):
        with pytest.raises(TomoloopError, match="Set TMPDIR"):
            read_volume(name)
    assert read_volume("a.mrc").shape == ONES.shape


def test_an_archive_of_too_many_files(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for number in range(3):
            tar.addfile(tarfile.TarInfo(f"{number}.mrc"))
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    with pytest.raises(TomoloopError, match="more files than the limit"):
        archives.unpacked(tmp_path / "a.tar")


@pytest.mark.parametrize(
    "change",
    [
        {"crop": [2000] * 3},
        {"patch_size": [1, 1, 10**6]},
        {"network": {"family": "residual", "widths": [8, 2**20], "norm": "group"}},
    ],
)
def test_cards_of_huge_networks(tmp_path, change):
    network = {"family": "residual", "widths": [8, 16], "norm": "group"}
    card = {"title": "a", "features": ["a"], "arch": "a", "crop": [8] * 3, "network": network}
    assert ModelCard.check(card, tmp_path).crop == (8, 8, 8)
    with pytest.raises(TomoloopError, match=r"limit|less than or equal"):
        ModelCard.check(card | change, tmp_path)
