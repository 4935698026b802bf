import csv
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.cli import main
from tomoloop.events import Step, run
from tomoloop.io.documents import read_settings
from tomoloop.io.models import read_model
from tomoloop.io.training_sets import read_set
from tomoloop.settings import TrainSettings
from tomoloop.settings.text import command_line
from tomoloop.tasks.segment.train import segmentation_trainer

BRIEF = {"title": "m", "epochs": 1, "steps_per_epoch": 2, "batch_size": 2}


def trainer_for(data, **options):
    return run(
        segmentation_trainer(TrainSettings.parse({"data": data, **BRIEF, **options})),
        lambda e: None,
    )


@pytest.mark.parametrize(
    ("options", "reach"), [({"dimensions": "2D"}, 0), ({"dimensions": 2.5, "slices": 3}, 1)]
)
def test_planar_networks_learn_and_see_only_their_slices(
    options, reach, training_set, unseen, dice
):
    model = tomoloop.train(
        training_set, title="m", epochs=1, steps_per_epoch=150, filters=16, batch_size=16, **options
    )
    volume = unseen.tomogram.copy()
    found = tomoloop.predict(Volume(volume, 10), model.weights)["particle"]
    assert dice(found > 0.5, unseen.labels == 2) > 0.5
    tiled = tomoloop.predict(Volume(volume, 10), model.weights, tile="5x48x64")["particle"]
    np.testing.assert_allclose(tiled, found, atol=1e-4)
    volume[23] = volume[23, ::-1].copy()
    other = tomoloop.predict(Volume(volume, 10), model.weights)["particle"]
    assert np.flatnonzero(np.abs(other - found).max((1, 2)) > 0.05).tolist() == list(
        range(23 - reach, 24 + reach)
    )


def test_exclusive_classes_give_one_label_map(training_set, unseen, dice, save, heard):
    model = tomoloop.train(training_set, title="m", epochs=1, exclusive=True)
    *maps, labels = tomoloop.segment(
        save("TS.mrc", unseen.tomogram), model.weights, format="float32", on_event=heard
    )
    assert labels.name == "TS__labels.mrc"
    assert "1=membrane, 2=particle" in heard.text
    assert dice(tomoloop.read_volume(labels).data == 1, unseen.labels == 1) > 0.6
    assert sum(tomoloop.read_volume(path).data for path in maps).max() <= 1 + 1e-5
    assert list(tomoloop.evaluate("segmented", unseen.labels, classes="1=membrane").pooled) == [
        "membrane"
    ]


def coloured(seed):
    """Red blobs among green ones of the same brightness."""
    fields = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, 96, 96)), (0, 3, 3)
    )
    red = fields[0] > 0.05
    image = np.full((96, 96, 3), 80, np.uint8)
    image[..., 0] += np.uint8(120) * red
    image[..., 1] += np.uint8(120) * ((fields[1] > 0.05) & ~red)
    return image, red


@pytest.mark.parametrize("ending", ["png", "jpg", "tif"])
def test_colour_and_channels_reach_the_network(ending, dice):
    for seed in range(2):
        image, red = coloured(seed)
        if ending == "tif":
            channels = np.moveaxis(image[..., :2], -1, 0).astype(np.uint16)
            tifffile.imwrite(f"{seed}.tif", channels, imagej=True, metadata={"axes": "CYX"})
        else:
            Image.fromarray(image).save(f"{seed}.{ending}")
    Image.fromarray(coloured(0)[1]).save("mask.png")
    tomoloop.extract(f"0.{ending}", "mask.png", "set", feature="red")
    model = tomoloop.train("set", title="m", epochs=1, steps_per_epoch=60, filters=8, size=32)
    assert dice(tomoloop.predict(f"1.{ending}", model.weights)["red"][0] > 0.5, red) > 0.85
    if ending == "png":
        plain, scaled = (
            tomoloop.predict(one, model.weights)["red"] for one in (image, image / 255)
        )
        np.testing.assert_allclose(scaled, plain, atol=1e-3)
    with pytest.raises(TomoloopError, match="has 1 channels, and m takes"):
        tomoloop.predict(image[..., 0], model.weights)


def test_pictures_as_people_save_them(save, rng):
    grey = rng.integers(3, size=(8, 8), dtype=np.uint8)
    Image.fromarray(grey).convert("RGBA").save("grey.PNG")
    palette = Image.fromarray(grey).convert("P")
    palette.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    palette.save("palette.png")
    palette.convert("RGB").save("colour.png")
    assert not tomoloop.read_volume("grey.PNG").channels
    for name in ("grey.PNG", "palette.png"):
        assert (tomoloop.read_volume(name).data[0] == grey).all()
    with pytest.raises(TomoloopError, match=r"colour\.png is in colour"):
        tomoloop.extract("grey.PNG", "colour.png", "set", feature="a")


def test_thumbnails_beside_tomograms_are_left_alone(model, unseen, save):
    folder = save("warp/TS_1.mrc", unseen.tomogram[:8]).parent
    Image.new("L", (8, 8)).save(folder / "TS_1.png")
    assert len(tomoloop.segment(folder, model)) == 2


@pytest.mark.parametrize(
    ("options", "shows"),
    [
        ({"depth": 2}, lambda net: len(net.encoders) == 2),
        ({"depth": 5}, lambda net: len(net.encoders) == 5),
        ({"filters": 8}, lambda net: [level.width for level in net.levels][:2] == [8, 16]),
        ({"kernel": 5}, lambda net: net.decoders[0][0].conv.kernel_size == (5, 5, 5)),
        ({"norm": "group"}, lambda net: isinstance(net.decoders[0][0].norm, torch.nn.GroupNorm)),
        *(
            (
                {"activation": name},
                lambda net, y=y: (
                    net.decoders[0][0].activation(torch.tensor([-1.0, 9])).tolist()
                    == pytest.approx(y, abs=0.01)
                ),
            )
            for name, y in {
                "leaky": (-0.1, 9),
                "clipped": (0, 6),
                "elu": (-0.63, 9),
                "silu": (-0.27, 9),
                "tanh": (-0.76, 1),
            }.items()
        ),
    ],
)
def test_each_design_is_built_saved_and_tiled_exactly(options, shows, training_set, unseen):
    trainer = trainer_for(training_set, **options)
    assert shows(trainer.task.network)
    weights, volume = (
        run(trainer.run(), lambda event: None).weights,
        Volume(unseen.tomogram[:20, :70, :40], 10),
    )
    whole, tiled = (tomoloop.predict(volume, weights, tile=t)["membrane"] for t in (None, "32"))
    np.testing.assert_allclose(tiled, whole, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 5, "size": 32}, "room for 3 resolutions"),
        ({"dimensions": "2.5d", "slices": 4}, "must be odd"),
        ({"encoder": "resnet18", "dimensions": "3d"}, "is 2D"),
        ({"arch": "lite", "filters": 8}, "--filters is for our networks"),
        ({"decoder": "deeplabv3plus"}, "needs an --encoder"),
        ({"freeze": "always"}, "random weights"),
        ({"class_weights": "actin=2"}, "classes are membrane, particle"),
        ({"email": "a@b.org"}, "needs an --smtp-server"),
    ],
)
def test_settings_that_cannot_take_effect_are_refused(options, message, training_set):
    with pytest.raises(TomoloopError, match=message):
        trainer_for(training_set, **options)


def test_fine_tuning_cannot_change_the_design_but_can_freeze_the_encoder(model, training_set):
    with pytest.raises(TomoloopError, match="Leave out --activation"):
        trainer_for(training_set, weights=model, activation="elu")
    tuned = tomoloop.train(training_set, weights=model, freeze="always", **BRIEF | {"epochs": 2})
    before, after = read_model(model)[1], read_model(tuned.weights)[1]
    same = {name for name in before if np.array_equal(before[name], after[name])}
    assert same == {name for name in before if name.startswith("encoders")}
    assert any("running_mean" in name for name in same)


def test_the_preview_is_what_the_network_is_fed_and_trains_nothing(training_set):
    line = (
        f"train --data {training_set} --title m --batch_size 2 --aug_blur 1 --aug_rot_xz_yz 1 "
        "--preview"
    )
    assert main([*line.split(), "3"]) == 0
    assert [path.name for path in Path("m").iterdir()] == ["preview"]
    assert tomoloop.read_volume("m/preview/collage.png").shape[2] > 500
    trainer, fed = trainer_for(training_set, aug_blur=1, aug_rot_xz_yz=1), []
    trainer.task.network.register_forward_pre_hook(lambda _, inputs: fed.extend(inputs[0]))
    run(trainer.run(), lambda event: None)
    written = read_set(Path("m/preview")).examples
    assert list(written[0].labels) == ["membrane", "particle"]
    np.testing.assert_array_equal([one.image[...] for one in written], torch.cat(fed[:3]))
    assert main(line.split()) == 0
    assert len(read_set(Path("m/preview_2")).examples) == 30


def test_flavours_and_empty_boxes_are_blended_in(rng):
    main_, labels = rng.normal(size=(16, 32, 64)), np.zeros((16, 32, 64), np.uint8)
    labels[:, :16, :32] = 1
    tomoloop.extract(
        main_,
        labels,
        "set",
        feature="a",
        size="16x32x32",
        flavour={"other": rng.normal(size=main_.shape)},
    )
    plain = dict.fromkeys(
        (
            "aug_noise",
            "aug_blur",
            "aug_contrast",
            "aug_scale",
            "aug_rot_xy",
            "aug_rot_xz_yz",
            "aug_brightness",
            "aug_flavourmix",
        ),
        0,
    )

    def deviation(**options):
        return trainer_for("set", foreground=1, **plain | options).batch_at(0).images.std().item()

    assert deviation() == pytest.approx(1, abs=0.05)
    assert deviation(aug_flavourmix="1:0.25,0.25") == pytest.approx(0.79, abs=0.05)
    assert deviation(aug_mixup="1:0.5,0.5") == pytest.approx(0.71, abs=0.05)


def test_the_two_seeds_are_separate_and_epochs_can_count_patches(training_set, heard):
    def held_out(**seeds):
        return trainer_for(training_set, **seeds).task.split.validation

    assert held_out(seed=1, validation_seed=0) == held_out()
    assert any(held_out(validation_seed=seed) != held_out() for seed in (1, 2, 3))
    tomoloop.train(training_set, patches_per_epoch=7, on_event=heard, **BRIEF)
    assert len(heard.of(Step)) == 4


def test_whole_tomograms_can_be_held_out_and_exported(seen, unseen):
    data = [Volume(one.tomogram, 10, name) for one, name in ((seen, "a"), (unseen, "b"))]
    tomoloop.extract(
        data, [seen.labels, unseen.labels], "set", classes="1=membrane", size="48x56x56"
    )
    split = trainer_for("set", split="tomogram").task.split
    trained, held = (
        {place.source for place in side} for side in (split.training, split.validation)
    )
    assert len(held) == len(trained) == 1
    assert held != trained
    folder = tomoloop.train("set", split="tomogram", export_validation=True, **BRIEF)
    examples = read_set(folder).examples
    assert {one.name.split("_")[1] for one in examples} == held
    assert list(examples[0].labels) == ["membrane"]

    def cancel(event):
        if getattr(event, "label", "") == "Writing patches":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tomoloop.train("set", export_validation=True, on_event=cancel, **BRIEF)
    assert list(folder.parent.iterdir()) == [folder]


def test_the_check_and_the_batch_finder_write_nothing(training_set, monkeypatch):
    report = tomoloop.train(training_set, check=True, size="33x64x64", **BRIEF)
    assert (
        report.parameters
        == sum(count for *_, count in report.layers)
        == pytest.approx(650_000, rel=0.01)
    )
    assert report.receptive_field == "82x98x98 voxels"
    assert "so crops are 32x64x64" in report.summary
    assert "larger than the data (48x37x37)" in report.summary
    monkeypatch.setattr("tomoloop.tasks.workbench.batch_size.SECONDS", 0.05)
    monkeypatch.setattr(
        "tomoloop.engine.devices.Device.free_memory", lambda _: 9 * report.bytes_per_crop
    )
    found = tomoloop.train(training_set, find_batch_size=True, size="32x64x64", **BRIEF)
    assert [timing.batch_size for timing in found.timings] in ([1, 2], [1, 2, 4])
    first = found.timings[0]
    assert first.epochs_per_hour == pytest.approx(3600 * first.patches_per_second / 2)
    assert first.run_minutes == pytest.approx(60 / first.epochs_per_hour)
    assert (
        "does not fit"
        in tomoloop.train(training_set, check=True, **BRIEF | {"batch_size": 512}).summary
    )
    assert not list(Path().iterdir())


def test_the_tools_serve_denoisers_too(seen):
    options = BRIEF | {"method": "ddw", "filters": 8}
    assert (
        tomoloop.train_denoiser(seen.even, seen.odd, check=True, **options).layers[0][2]
        == "8x24x24x24"
    )
    folder = tomoloop.train_denoiser(seen.even, seen.odd, preview=2, **options)
    assert len(list(folder.glob("x_target/*.mrc"))) == 2


def test_the_command_line_and_the_saved_file_repeat_the_settings(training_set):
    chosen = {
        "title": "it's $HOME",
        "aug_shear": "0.1:-5,5",
        "aug_blur": "off",
        "class_weights": "membrane=2",
        "augment": False,
        "size": 16,
        "kernel": 5,
    }
    settings = TrainSettings.parse(
        {"data": training_set, **BRIEF, **chosen, "optimiser": "sgd", "lr_start": 1e-5}
    )
    assert main(shlex.split(command_line(settings))[1:]) == 0
    assert TrainSettings.parse(read_settings(settings.folder / "settings.toml")) == settings


def test_curves_are_exported(model):
    assert main(["curves", str(model), "--output", "out/c"]) == 0
    with Path("out/c.csv").open() as file:
        assert [row["epoch"] for row in csv.DictReader(file)] == ["1", "2"]
    assert tomoloop.read_volume("out/c.png").shape[2] > 1000
    assert main(["curves", "nowhere"]) == 1
