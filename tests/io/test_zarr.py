import io
import json
import shutil
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import tomoloop
from tomoloop import TomoloopError, read_volume
from tomoloop.engine import parcels
from tomoloop.io.labels import pair_labels
from tomoloop.io.project import edits
from tomoloop.io.project.folder import Project
from tomoloop.io.training_sets import read_set
from tomoloop.io.volumes import find_volumes, name_of
from tomoloop.settings import LabelSettings

RAMP = np.arange(20 * 18 * 17, dtype=np.float32).reshape(20, 18, 17)


def edit(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.write_text(json.dumps(values))


@given(
    npst.arrays(st.sampled_from(["u1", "i1", ">i2", "f2", "f4", "?"]), (5, 3, 4)),
    st.sampled_from([2, 3]),
    st.tuples(*[st.integers(2, 6)] * 3),
    npst.basic_indices((5, 3, 4), allow_newaxis=False),
)
def test_any_slice_reads_back(tmp_path_factory, save_zarr, values, version, chunks, index):
    path = tmp_path_factory.mktemp("zarr") / "a.zarr"
    volume = read_volume(save_zarr(path, values, version=version, chunks=chunks))
    np.testing.assert_array_equal(volume.data[index], values[index])
    np.testing.assert_array_equal(volume.data, values)
    assert volume.data.dtype.isnative


def test_axes_units_and_both_transformations_count(tmp_path, save_zarr):
    stored = RAMP.transpose(2, 0, 1)[None, None]
    path = save_zarr(
        tmp_path / "TS_1.ome.zarr",
        stored,
        (1, 1, 0.5, 2, 1),
        version=3,
        names="tcxzy",
        unit="nanometer",
        translation=[0, 0, 1, 3, 2],
        chunks=(1, 1, 4, 4, 4),
        shards=(1, 1, 16, 16, 16),
    )
    doubled = {"coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2, 2, 2]}]}
    edit(path / "zarr.json", lambda it: it["attributes"]["ome"]["multiscales"][0].update(doubled))
    volume = read_volume(f"{path}/")
    assert (volume.name, volume.voxel_size, volume.origin) == ("TS_1", (40, 20, 10), (60, 40, 20))
    assert np.array_equal(volume.data, RAMP)


def test_a_scale_without_a_unit_is_no_voxel_size(tmp_path, save_zarr):
    volume = read_volume(save_zarr(tmp_path / "a.zarr", RAMP[0], (5, 5), names="yx", unit=None))
    assert volume.voxel_size is None
    assert np.array_equal(volume.data, RAMP[:1])


def test_each_chunk_is_read_once_and_only_when_wanted(tmp_path, save_zarr, monkeypatch):
    from zarr.storage import LocalStore

    path, reads, get = save_zarr(tmp_path / "a.zarr", RAMP), Counter(), LocalStore.get

    def counted(store, key, *arguments, **options):
        reads.update([key] * (key.count("/") == 3))
        return get(store, key, *arguments, **options)

    monkeypatch.setattr(LocalStore, "get", counted)
    first = read_volume(path)
    assert not reads
    assert np.array_equal(first.data[17], RAMP[17])
    assert set(reads) == {"0/1/0/0", "0/1/0/1", "0/1/1/0", "0/1/1/1"}
    assert np.array_equal(read_volume(path).sample(20), RAMP)
    assert list(reads.values()) == [1] * 8
    (path / "0/1/0/0").unlink()
    assert not read_volume(path).data[17, :16, :16].any()


def test_another_process_is_sent_the_name_and_no_voxels(tmp_path, save_zarr, rng):
    values = rng.random((20, 99, 99), "f")
    save_zarr(tmp_path / "a.zarr", values)
    data = read_volume(tmp_path / "a.zarr").data
    assert np.array_equal(data[3], values[3])
    parcels.pack(data, packed := io.BytesIO())
    assert packed.tell() < values.nbytes / 20
    assert np.array_equal(parcels.unpack(io.BytesIO(packed.getvalue()))[...], values)


def test_turning_does_not_load_it(tmp_path, save_zarr):
    values = np.broadcast_to(np.arange(64, dtype=np.float32)[:, None, None], (64, 256, 256))
    volume = read_volume(save_zarr(tmp_path / "a.zarr", values, chunks=(4, 256, 256)))
    tracemalloc.start()
    turned = volume.turned_about_x()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert np.array_equal(turned.data, np.rot90(values, -1))


def test_folders_globs_and_lists_and_the_mrc_beside_it(tmp_path, save, save_zarr):
    first, second = (save_zarr(tmp_path / "in" / f"TS_{n}.zarr", RAMP) for n in (2, 10))
    (tmp_path / "list.txt").write_text("in/TS_2.zarr/\nin\\TS_10.zarr\\\n")
    for item in ("in", "in/*.zarr/", "in/**/*", "list.txt"):
        assert find_volumes([f"{tmp_path}/{item}"]) == [first, second]
    mapped = save("in/TS_2.mrc", RAMP)
    assert find_volumes([tmp_path / "in"]) == [mapped, second]


def test_masks_pair_with_the_tomogram_whose_folder_they_are_in(tmp_path, save_zarr):
    tomograms = [Path("TS_026.zarr"), Path("TS_041.zarr"), Path("24apr_Position_2.zarr")]
    masks = [
        Path(
            "TS_026/Tomograms/VoxelSpacing13.480/Annotations/101-membrane-1.0_segmentationmask.mrc"
        ),
        Path("TS_041/Reconstructions/VoxelSpacing13.480/Annotations/114")
        / "membrane-1.0_segmentationmask.zarr",
        save_zarr(tmp_path / tomograms[2] / "labels" / "membrane", RAMP > 5),
    ]
    assert pair_labels(tomograms, masks[::-1], "membrane", ["membrane"], LabelSettings()) == masks
    (found,) = find_volumes([masks[2].parent])
    assert name_of(found) == "24apr_Position_2__membrane"
    assert np.array_equal(read_volume(found).data, RAMP > 5)


def test_a_download_from_the_portal_extracts_as_it_is(tmp_path, save_zarr, seen):
    for run, mask in (("TS_026", seen.labels == 1), ("TS_041", seen.labels == 2)):
        folder = tmp_path / "10000" / run / "Reconstructions" / "VoxelSpacing10.000"
        save_zarr(folder / f"Tomograms/100/{run}.zarr", seen.tomogram, chunks=(64,) * 3)
        path = folder / "Annotations/114/membrane-1.0_segmentationmask.zarr"
        save_zarr(path, mask.astype(np.int8), chunks=(64,) * 3)
    data, labels = "10000/**/Tomograms/100/*.zarr", "10000/**/Annotations/*/membrane-*mask.zarr"
    found = read_set(
        tomoloop.extract(data, labels, "set", feature="membrane", size=32, max_boxes=2)
    )
    assert {one.place.source for one in found.examples} == {"TS_026", "TS_041"}
    for one in found.examples:
        true = seen.labels[one.place.region.index] == 1 + (one.place.source == "TS_041")
        assert np.array_equal(one.labels["membrane"], true)


def test_a_project_finds_one_again(tmp_path, save_zarr):
    project, path = Project.edit(tmp_path / "project"), save_zarr(tmp_path / "TS_1.zarr", RAMP)
    project.update(edits.with_tomogram(project, project.document, read_volume(path)))
    shutil.move(path, tmp_path / "moved" / "TS_1.zarr")
    project.update(edits.relinked(project, tmp_path / "moved"))
    project.close()
    assert np.array_equal(project.volume(project.document.tomogram("TS_1")).data, RAMP)


def test_what_cannot_be_read_is_named(tmp_path, save_zarr, monkeypatch):
    path = save_zarr(tmp_path / "a.zarr", np.stack([RAMP, RAMP]), (1, 1, 1, 1), names="czyx")
    with pytest.raises(TomoloopError, match="each channel"):
        read_volume(path)
    (save_zarr(path, RAMP) / "0/0/0/0").write_bytes(b"half a chunk")
    with pytest.raises(TomoloopError, match=r"a\.zarr is damaged"):
        read_volume(path).data[0]
    edit(path / "0/.zarray", lambda array: array.update(filters=[{"id": "pickle"}]))
    with pytest.raises(TomoloopError, match="pickle"):
        read_volume(path)
    (path / ".zattrs").unlink()
    with pytest.raises(TomoloopError, match="hidden files"):
        read_volume(path)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(TomoloopError, match='"zarr" extra'):
        read_volume(path)


def test_napari_opens_tomograms_and_labels(tmp_path, save_zarr, seen):
    pytest.importorskip("napari")
    from napari.layers import Layer
    from npe2 import PluginManifest

    from tomoloop.gui.contributions import get_reader

    manifest = PluginManifest.from_file(Path(tomoloop.__file__).with_name("napari.yaml"))
    (reader,) = (one for one in manifest.contributions.readers if one.accepts_directories)
    assert reader.command == "tomoloop.read"
    assert get_reader(str(tmp_path)) is None
    layers = []
    for name, values in (("TS_1", seen.tomogram), ("mask", seen.labels)):
        path = f"{save_zarr(tmp_path / f'{name}.zarr', values, chunks=(32, 64, 64))}/"
        layers += [Layer.create(*one) for one in get_reader(path)(path)]
    image, labels = layers
    assert (type(image).__name__, type(labels).__name__) == ("Image", "Labels")
    assert tuple(image.scale) == (10, 10, 10)
    assert np.array_equal(image.data[7], seen.tomogram[7])
    assert np.array_equal(labels.data, seen.labels)


@pytest.mark.parametrize("turned", [False, True])
def test_extract_and_segment_give_what_they_give_for_mrc(tmp_path, save, save_zarr, seen, turned):
    model = Path(__file__).parents[1] / "fixtures" / "v1" / "project" / "runs" / "model"
    boxes, results = [], []
    for kind in ("mrc", "zarr"):
        for name, values in (("data/TS_1", seen.tomogram), ("labels/TS_1_seg", seen.labels)):
            path = tmp_path / kind / f"{name}.{kind}"
            if kind == "mrc":
                save(path, values, origin=(3, 2, 1))
            else:
                save_zarr(path, values, translation=[3, 2, 1], chunks=(32, 64, 64))
        data, labels = f"{kind}/data", f"{kind}/labels"
        options = {"classes": "1=membrane", "size": 32, "max_boxes": 3, "rotate_x": turned}
        examples = read_set(tomoloop.extract(data, labels, f"{kind}/set", **options)).examples
        boxes.append([(one.image[...], one.labels["membrane"][...]) for one in examples])
        path = tomoloop.segment(data, model, f"{kind}/out", tta=1, rotate_x=turned)[0]
        results.append(read_volume(path))
    assert np.array_equal(*boxes)
    assert np.array_equal(results[0].data, results[1].data)
    assert results[1].data[...].std() > 0
    assert (results[1].voxel_size, results[1].origin) == ((10, 10, 10), (3, 2, 1))
