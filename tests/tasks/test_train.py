import json
import threading

import mrcfile
import numpy as np
import pytest
import torch

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.events import Step
from tomoloop.io.models import digest, read_model
from tomoloop.ops.augment import Dice
from tomoloop.settings import TrainSettings
from tomoloop.tasks.segment.anchors import IndexedExample
from tomoloop.tasks.segment.crops import CropSampler, validation_patches
from tomoloop.tasks.segment.examples import load_examples
from tomoloop.tasks.segment.split import Split

BRIEF = {"epochs": 2, "steps_per_epoch": 3, "size": "16x16x16", "batch_size": 2, "gpu": "cpu"}


def load(heard, *sets):
    return heard.run(load_examples(sets, TrainSettings(title="run"), "feature", None))


def test_one_network_learns_several_features_of_an_unseen_tomogram(model, unseen, dice):
    found = tomoloop.predict(Volume(unseen.tomogram, 10), model)
    assert dice(found["membrane"] > 0.5, unseen.labels == 1) > 0.75
    assert dice(found["particle"] > 0.5, unseen.labels == 2) > 0.6
    header = (model / "training_log.csv").read_text().splitlines()[0].split(",")
    assert {
        "loss",
        "precision",
        "recall",
        "val_loss",
        "val_precision",
        "val_recall_particle",
    } <= set(header)
    assert json.loads((model / "model.json").read_text())["apix"] == 10


@pytest.mark.parametrize("at", [2, 3])
def test_an_interrupted_run_equals_an_unbroken_one(training_set, at):
    whole, stop = tomoloop.train(training_set, title="whole", seed=5, **BRIEF), threading.Event()

    def interrupt(event):
        if isinstance(event, Step) and event.number == at:
            stop.set()

    assert not tomoloop.train(
        training_set, title="broken", seed=5, stop=stop, on_event=interrupt, **BRIEF
    ).completed
    resumed = tomoloop.train(title="broken", resume=True, gpu="cpu")
    assert digest(read_model(resumed.weights)[1]) == digest(read_model(whole.weights)[1])
    assert [epoch.training["loss"] for epoch in resumed.history] == [
        epoch.training["loss"] for epoch in whole.history
    ]
    other = tomoloop.train(training_set, title="other", seed=6, **BRIEF)
    assert digest(read_model(other.weights)[1]) != digest(read_model(whole.weights)[1])


def test_a_run_is_never_replaced_but_can_be_extended(training_set):
    tomoloop.train(training_set, title="run", **BRIEF)
    with pytest.raises(TomoloopError, match="already holds a run"):
        tomoloop.train(training_set, title="run", **BRIEF)
    with pytest.raises(TomoloopError, match=r"started with --dice 1\.0"):
        tomoloop.train(title="run", resume=True, dice=2)
    with pytest.raises(TomoloopError, match="no run to resume"):
        tomoloop.train(title="nothing", resume=True)
    assert len(tomoloop.train(title="run", resume=True, epochs=3).history) == 3


def test_fine_tuning_starts_from_the_feature_of_the_same_name(model, unseen, dice):
    volume = Volume(unseen.tomogram, 10)
    tomoloop.extract(volume, unseen.labels, "set", classes="3=filament,1=membrane")
    tuned = tomoloop.train("set", title="tuned", weights=model, epochs=1, steps_per_epoch=1)
    found = tomoloop.predict(volume, tuned.folder)
    assert list(found) == ["filament", "membrane"]
    assert tomoloop.train(title="tuned", resume=True, epochs=2).completed
    assert dice(found["membrane"] > 0.5, unseen.labels == 1) > 0.7


def test_validation_shares_no_voxel_with_training_even_where_boxes_overlap(heard, tmp_path, rng):
    shape = (16, 120, 120)
    centres = "\n".join(f"8,{y},{x}" for y, x in rng.integers(12, 108, (30, 2)))
    (tmp_path / "at.csv").write_text("z,y,x\n" + centres)
    folder = tomoloop.extract(
        rng.random(shape),
        rng.random(shape) < 0.3,
        "set",
        feature="a",
        boxes="at.csv",
        size="16x24x24",
    )
    # Give each voxel a value that names it.
    identity = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    boxes = []
    for example in load(heard, folder).items:
        example.images["main"] = identity[example.place.region.index]
        boxes.append(IndexedExample.of(example))
    training, validation = Split().assign(boxes, 0.1, seed=0)
    assert any(box.hidden for box in training)
    held_out = torch.cat(
        [
            batch.images.ravel()
            for batch in validation_patches(validation, ["a"], (8, 8, 8), (4, 4, 4))
        ]
    )
    settings = TrainSettings(title="a", augment=False)
    sampler = CropSampler(training, ["a"], settings, (16, 16, 16), None)
    images, labels, _ = sampler.batch(Dice(settings, rng.spawn(300)))
    assert len(validation) == 3
    assert not torch.isin(images, held_out).any()
    assert (labels[images == 0] == 2).all()


def test_a_trained_box_never_becomes_validation(heard, training_set):
    boxes = [IndexedExample.of(example) for example in load(heard, training_set).items]
    split = Split()
    assert not split.assign(boxes[:5], 0.3, seed=0)[1]
    held_out = split.assign(boxes, 0.3, seed=0)[1]
    assert held_out
    assert not set(held_out) & set(boxes[:5])
    assert set(
        Split.model_validate_json(split.model_dump_json()).assign(boxes, 0.3, seed=9)[1]
    ) == set(held_out)


def test_crops_oversample_foreground_and_mix_flavours(heard, rng):
    labels = np.zeros((32, 96, 96), bool)
    labels[10, 50, 50] = True
    image = rng.normal(size=labels.shape)
    folder = tomoloop.extract(
        image,
        labels,
        "set",
        feature="a",
        flavour={"other": rng.normal(size=image.shape)},
        size="32x32x32",
    )
    boxes = [IndexedExample.of(example) for example in load(heard, folder).items]
    settings = TrainSettings(title="a")
    images, crops, _ = CropSampler(boxes, ["a"], settings, (8, 8, 8), None).batch(
        Dice(settings, rng.spawn(400))
    )
    assert (crops == 1).flatten(1).any(1).float().mean() == pytest.approx(0.6, abs=0.08)
    # Two noises flatten each other that much for shares from 0.17 to 0.83, in 0.67 of the crops.
    assert (images.flatten(1).std(1) < 0.85).float().mean() == pytest.approx(0.45, abs=0.08)


def test_sets_of_different_features_and_voxel_sizes_join(seen, heard):
    volume = Volume(seen.tomogram, 10, "TS_1")
    sets = [
        tomoloop.extract(volume, seen.labels, f"all/{f}", classes={v: f}, size="48x56x56")
        for v, f in ((1, "a"), (2, "b"))
    ]
    twins = load(heard, sets[0].parent)
    assert [set(example.labels) for example in twins.items] == [{"a", "b"}] * 4
    coarse = tomoloop.extract(
        volume, seen.labels, "coarse", classes="3=c", apix=20, size="24x28x28"
    )
    joined = load(heard, *sets, coarse)
    assert joined.features == ["a", "b", "c"]
    assert {example.image.shape for example in joined.items} == {(48, 56, 56)}
    unscaled = tomoloop.extract(seen.tomogram, seen.labels, "unscaled", classes="3=c")
    with pytest.raises(TomoloopError, match="unscaled has no voxel size"):
        load(heard, coarse, unscaled)


def test_an_easymode_set_with_one_slice_per_box_teaches_a_model(
    seen, unseen, tmp_path, dice, heard
):
    for kind in ("x_main", "y", "validity"):
        (tmp_path / "set" / kind).mkdir(parents=True)
    for z in (12, 18, 24, 30, 36):
        labels, validity = (seen.labels[z] == 1).astype(np.float32), np.ones((112, 112), np.int8)
        labels[:, :8], validity[:, :8] = 1, 0
        mrcfile.write(tmp_path / f"set/x_main/{z}.mrc", seen.tomogram[z - 12 : z + 12] * 40 + 900)
        mrcfile.write(tmp_path / f"set/y/{z}.mrc", labels)
        mrcfile.write(tmp_path / f"set/validity/{z}.mrc", validity)
    first = load(heard, tmp_path / "set").items[0].labels["feature"]
    assert np.argwhere(first != 2).min(0).tolist() == [12, 0, 8]
    finished = tomoloop.train(
        "set", title="membrane", epochs=2, size="16x32x32", batch_size=8, on_event=heard
    )
    assert "Too few boxes for honest validation" in heard.text
    assert not finished.history[-1].validation
    assert (
        dice(tomoloop.predict(unseen.tomogram, "membrane")["membrane"] > 0.5, unseen.labels == 1)
        > 0.65
    )


def test_sets_that_do_not_fit_in_memory_give_the_same_model(training_set, monkeypatch, heard):
    cached = tomoloop.train(training_set, title="cached", **BRIEF)
    monkeypatch.setattr("tomoloop.tasks.segment.examples.fits_in_memory", lambda size: False)
    streamed = tomoloop.train(training_set, title="streamed", on_event=heard, **BRIEF)
    assert "stay on disk" in heard.text
    assert digest(read_model(streamed.weights)[1]) == digest(read_model(cached.weights)[1])


@pytest.mark.parametrize(
    ("value", "message"), [(0, "nothing to learn"), (1, "would find it everywhere")]
)
def test_one_sided_labels_are_refused_before_training(rng, tmp_path, value, message):
    tomoloop.extract(rng.random((16, 16, 16)), np.full((16, 16, 16), value), "set", feature="a")
    with pytest.raises(TomoloopError, match=message):
        tomoloop.train("set", title="run", **BRIEF)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("depth", [1, 3, 9])
def test_thin_data_train_and_predict(seen, depth, dice):
    image, labels = seen.clean[20 : 20 + depth], seen.labels[20 : 20 + depth] == 1
    tomoloop.extract(image, labels, "set", feature="a")
    tomoloop.train("set", title="thin", epochs=1, size=(min(depth, 8), 32, 32), batch_size=8)
    assert dice(tomoloop.predict(image, "thin")["a"] > 0.5, labels) > 0.6


def test_a_run_spares_the_users_files_and_resumes_only_on_its_own_data(
    training_set, seen, tmp_path
):
    (tmp_path / "settings.toml").write_text("mine = true")
    with pytest.raises(TomoloopError, match=r"would replace settings\.toml"):
        tomoloop.train(training_set, title="run", output=".", **BRIEF)
    tomoloop.train(training_set, title="run", **BRIEF)
    other = tomoloop.extract(Volume(seen.tomogram, 10), seen.labels, "other", classes="1=membrane")
    with pytest.raises(TomoloopError, match="not the boxes"):
        tomoloop.train(other, title="run", resume=True, epochs=3)


def test_unnamed_labels_are_not_taken_for_one_of_a_models_several_features(model, seen):
    folder = tomoloop.extract(Volume(seen.tomogram, 10), seen.labels, "set", classes="2=x")
    (folder / "metadata.json").unlink()
    tuned = tomoloop.train(folder, title="particle", weights=model, **BRIEF)
    assert read_model(tuned.weights)[0].features == ["particle"]
