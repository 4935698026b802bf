from types import SimpleNamespace

import numpy as np
import pytest

import tomoloop
from tomoloop.events import Preview, Step, run
from tomoloop.geometry import Region
from tomoloop.io.project import edits
from tomoloop.io.project.folder import Project
from tomoloop.io.training_sets import read_set
from tomoloop.settings import PredictSettings, TrainSettings
from tomoloop.tasks import live as watching
from tomoloop.tasks.segment import live
from tomoloop.tasks.segment.annotations import Annotations
from tomoloop.tasks.segment.predict import segment_view
from tomoloop.tasks.segment.suggest import suggest
from tomoloop.tasks.segment.task import SegmentationTask
from tomoloop.tasks.steering import Steering, View


@pytest.fixture
def project(tmp_path, save, seen, unseen):
    project = Project.edit(tmp_path / "project")
    document = edits.with_features(project.document, ["membrane"])
    for name, simulation in (("seen", seen), ("unseen", unseen)):
        document = edits.with_tomogram(
            project, document, tomoloop.read_volume(save(f"{name}.mrc", simulation.tomogram))
        )
    project.update(document)
    yield project
    project.close()


def annotate(project, labels, centre, edge=64, name="seen"):
    entry = project.document.tomogram(name)
    box = edits.new_box("slice", ["membrane"], centre, edge, entry.shape)
    project.paint(entry)[box.region.index] = labels[box.region.index] == 1
    project.update(project.document.with_tomogram(name, boxes=(*entry.boxes, box)))
    project.save_paint()
    return box


def test_an_extracted_project_supervises_exactly_its_boxes_and_strokes(project, seen, heard):
    box = annotate(project, seen.labels, (20, 30, 30), edge=32)
    project.paint(project.document.tomograms[0])[40, 110, 100:] = 1
    project.save_paint()
    written = read_set(tomoloop.extract(project=project.folder, output="set")).examples
    in_viewer = {
        e.name: e for e in heard.run(Annotations(project, ["membrane"], (10, 10, 10)).examples())
    }
    labels = np.full(seen.labels.shape, 2)
    assert len(written) == len(in_viewer) == 2
    for example in written:
        labels[example.place.region.index] = example.labels["membrane"][...]
        assert np.array_equal(example.image[...], in_viewer[example.name].image)
        assert np.array_equal(
            example.labels["membrane"][...], in_viewer[example.name].labels["membrane"]
        )
    expected = np.full(seen.labels.shape, 2)
    expected[box.region.index], expected[40, 110, 100:] = seen.labels[box.region.index] == 1, 1
    assert np.array_equal(labels, expected)


def test_only_changed_boxes_are_cut_again(project, seen, unseen, heard):
    annotate(project, seen.labels, (20, 50, 50))
    annotate(project, unseen.labels, (20, 50, 50), name="unseen")
    annotations = Annotations(project, ["membrane"], (10, 10, 10))
    before = heard.run(annotations.examples())
    project.paint(project.document.tomogram("unseen"))[20, 50, 50] = 255
    after = heard.run(annotations.examples())
    assert [old is new for old, new in zip(before, after, strict=True)] == [True, False]


def test_new_annotations_join_the_run_and_previews_follow_the_weights(
    project, seen, monkeypatch, heard, dice
):
    monkeypatch.setattr(live, "ANNOTATION_SECONDS", 0)
    sizes, use = [], SegmentationTask.use
    monkeypatch.setattr(
        SegmentationTask,
        "use",
        lambda task, examples: sizes.append(len(examples)) or use(task, examples),
    )
    annotate(project, seen.labels, (24, 56, 56), edge=112)
    steering = Steering(view=View("seen", Region.of((1, 112, 112), (27, 0, 0))))

    def listen(event):
        heard(event)
        if isinstance(event, Step) and event.number == 10:
            annotate(project, seen.labels, (14, 40, 40))

    settings = TrainSettings.parse(
        {"title": "live", "epochs": 1, "size": "16x32x32", "batch_size": 8}
    )
    assert run(live.train_live(project, settings, steering), listen).completed
    assert sizes == [1, 2]
    assert [step.number for step in heard.of(Step)] == list(range(1, 101))
    first, *_, last = (
        dice(p.values["membrane"][0] >= 64, seen.labels[27] == 1) for p in heard.of(Preview)
    )
    assert last > max(first, 0.7)


def test_the_visible_region_is_what_segment_would_write(project, model, unseen, heard):
    region = Region((20, 10, 30), (21, 90, 77))
    heard.run(segment_view(project, View("unseen", region), PredictSettings(model=model)))
    whole = tomoloop.predict(tomoloop.Volume(unseen.tomogram, 10), model)["membrane"]
    np.testing.assert_allclose(
        heard.of(Preview)[0].values["membrane"], whole[region.index] * 127, atol=0.51
    )


def test_suggestions_are_spread_out_and_avoid_the_empty_space(project, model, seen, heard):
    annotate(project, seen.labels, (24, 56, 56))
    found = heard.run(suggest(project, PredictSettings(model=model), edge=32, count=8))
    assert {one.tomogram for one in found} == {"seen", "unseen"}
    assert len({(one.tomogram, one.centre) for one in found}) == 8
    assert sum(6 <= one.centre[0] <= 42 for one in found) >= 7


def test_a_box_that_was_left_unpainted_is_pointed_out(project, model, seen, heard):
    z = int((seen.labels == 1).sum(axis=(1, 2)).argmax())
    annotate(project, np.zeros_like(seen.labels), (z, 56, 56), edge=112)
    found = heard.run(suggest(project, PredictSettings(model=model), edge=32, count=6))
    assert ("seen", z, "at odds with the labels") in [
        (one.tomogram, one.centre[0], one.reason) for one in found
    ]


@pytest.mark.parametrize("edge", [256, 1024])
def test_previews_keep_coming_and_reach_every_part_on_a_simulated_clock(edge, monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(watching, "time", clock)

    def predict(part):
        clock.now += 0.035
        return {}

    previews, view = watching._Previews(lambda _: predict), View("a", Region.of((1, edge, edge)))
    arrivals, late_parts = [], set()
    for step in range(20, 3000):
        clock.now += 0.05
        for preview in previews.refresh(view, step):
            arrivals.append(clock.now)
            late_parts |= {preview.start} if step > 2000 else set()
    assert np.diff(arrivals).max() < 3
    assert len(late_parts) == (edge // 256) ** 2
    assert 0.035 * len(arrivals) < 0.04 * (clock.now - 100)
