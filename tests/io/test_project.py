import shutil

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

from tomoloop import TomoloopError, read_volume
from tomoloop.io.project import edits, imports
from tomoloop.io.project.document import PAINTED_BACKGROUND, PAINTED_IGNORE, Box
from tomoloop.io.project.folder import Project, default_folder
from tomoloop.io.project.paint import Paint
from tomoloop.io.project.supervision import supervision
from tomoloop.settings import LabelSettings

SHAPE = (20, 140, 135)


@pytest.fixture
def project(tmp_path, save, rng):
    project = Project.edit(tmp_path / "work" / "project")
    for name in ("TS_1", "TS_2"):
        volume = read_volume(save(f"work/{name}.mrc", rng.random(SHAPE, np.float32)))
        project.update(edits.with_tomogram(project, project.document, volume))
    project.update(edits.with_features(project.document, ["membrane", "actin"]))
    yield project
    project.close()


@given(st.lists(st.tuples(st.tuples(*map(st.slices, SHAPE)), st.integers(0, 3)), max_size=5))
def test_paint_behaves_like_an_array_and_survives_saving(tmp_path_factory, strokes):
    folder = tmp_path_factory.mktemp("paint")
    paint, expected = Paint(folder, SHAPE), np.zeros(SHAPE, np.uint8)
    for index, value in strokes:
        paint[index] = expected[index] = value
        paint.save()
    points = np.array([0, 19]), np.array([139, 3]), np.array([1, 134])
    paint[points] = expected[points] = [7, 8]
    paint.save()
    assert np.array_equal(paint, expected)
    assert np.array_equal(Paint(folder, SHAPE), expected)


def test_a_stroke_touches_only_its_own_block(tmp_path):
    paint = Paint(tmp_path, (5000, 10_000, 10_000))
    paint[4000, 10:20, 9990:] = 1
    paint.save()
    assert [file.name for file in tmp_path.iterdir()] == ["250_0_78.npz"]
    paint[4000, 10:20, 9990:] = 0
    paint.save()
    assert not list(tmp_path.iterdir())


def test_what_is_supervised(project):
    entry, (membrane, actin) = project.document.tomograms[0], project.document.features
    paint = project.paint(entry)
    paint[5:7, 0, :5] = [0, membrane.value, actin.value, PAINTED_BACKGROUND, PAINTED_IGNORE]
    boxes = [Box(kind="slice", features=["membrane"], start=(5, 0, 0), size=(1, 9, 9))]
    assert supervision(paint, boxes, membrane)[5:7, 0, :5].tolist() == [
        [0, 1, 0, 0, 2],
        [2, 1, 0, 0, 2],
    ]
    assert supervision(paint, boxes, actin)[5, 0, :5].tolist() == [2, 0, 1, 0, 2]


@pytest.mark.parametrize("moved", ["work", "work/project"])
def test_a_moved_project_opens_with_or_without_its_tomograms(project, tmp_path, moved):
    project.close()
    shutil.move(tmp_path / moved, tmp_path / "elsewhere")
    again = Project(next((tmp_path / "elsewhere").rglob("project.json")))
    assert again.volume(again.document.tomograms[1]).shape == SHAPE


def test_missing_tomograms_can_be_relinked(project, tmp_path):
    (tmp_path / "new" / "deep").mkdir(parents=True)
    shutil.move(tmp_path / "work" / "TS_1.mrc", tmp_path / "new" / "deep")
    with pytest.raises(TomoloopError, match="Relink"):
        project.volume(project.document.tomograms[0])
    project.update(edits.relinked(project, tmp_path / "new"))
    assert not project.missing()


def test_two_editors_cannot_share_a_project(project):
    with pytest.raises(TomoloopError, match="another viewer"):
        Project.edit(project.folder)


def test_a_tomogram_finds_its_default_project_again(tmp_path, save):
    path = save("TS_1.mrc", np.zeros((2, 2, 2)))
    project = Project.edit(default_folder(path))
    project.update(edits.with_tomogram(project, project.document, read_volume(path)))
    project.close()
    assert default_folder(path) == project.folder
    assert default_folder(tmp_path / "other" / "TS_1.mrc") != project.folder


def test_imported_labels_go_to_their_tomograms_and_never_replace_paint(project, save, heard):
    labels = np.zeros(SHAPE, np.uint8)
    labels[3, 0, :3] = 5, 5, 9
    first, second = project.document.tomograms
    project.paint(second)[3, 0, 0] = 1
    settings = LabelSettings.parse(
        {"labels": save("TS_2_seg.mrc", labels), "classes": "5=actin", "ignore_label": 9}
    )
    found = heard.run(imports.find_labels(project, settings, current=first))
    heard.run(imports.paint_labels(project, found))
    assert project.paint(second)[3, 0, :4].tolist() == [1, 2, PAINTED_IGNORE, 0]
    assert not project.paint(first).is_painted
    assert "1 voxels of actin keep their earlier paint" in heard.text
    (box,) = imports.with_whole_volume_boxes(project.document, found).tomogram("TS_2").boxes
    assert (box.features, box.size) == (("actin",), SHAPE)


def test_box_lists_serve_the_tomograms_that_they_name(project, tmp_path):
    (tmp_path / "a.csv").write_text("tomogram,x,y,z\nTS_2,50,60,7\nTS_3,1,1,1\n")
    document = edits.with_box_lists(
        project, [tmp_path / "a.csv"], project.document.tomograms[0], ("slice", ["actin"], 32)
    )
    assert [[box.start for box in entry.boxes] for entry in document.tomograms] == [
        [],
        [(7, 44, 34)],
    ]


def test_renaming_a_feature_keeps_its_boxes(project):
    box = edits.new_box("slice", ["actin"], (1, 2, 3), 16, SHAPE)
    document = edits.with_feature_renamed(
        project.document.with_tomogram("TS_1", boxes=(box,)), "actin", "f-actin"
    )
    assert document.tomograms[0].boxes[0].features == ("f-actin",)
    assert document.feature("f-actin").value == 2
    with pytest.raises(TomoloopError, match="already"):
        edits.with_feature_renamed(document, "f-actin", "membrane")


def test_removing_a_tomogram_keeps_its_annotations_aside(project):
    entry = project.document.tomograms[0]
    project.paint(entry)[0, 0, 0] = 1
    kept = project.remove(entry)
    assert Paint(kept / "annotations", SHAPE)[0, 0, 0] == 1
    assert not project.paint(entry).is_painted


def test_an_editor_sees_what_was_saved_until_it_got_the_lock(tmp_path, monkeypatch):
    first, acquire = Project.edit(tmp_path / "shared"), FileLock.acquire

    def just_after_the_first(lock, *arguments, **options):
        first.update(edits.with_features(first.document, ["late"]))
        first.close()
        return acquire(lock, *arguments, **options)

    monkeypatch.setattr(FileLock, "acquire", just_after_the_first)
    second = Project.edit(tmp_path / "shared")
    assert second.document.feature_names == ["late"]
    second.close()
