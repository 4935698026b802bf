import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy.io import savemat

import tomoloop
from tomoloop import TomoloopError
from tomoloop.cli import main
from tomoloop.events import run
from tomoloop.io.pictures import read_nuclei
from tomoloop.ops import flows, instances
from tomoloop.ops.orient import IN_PLANE
from tomoloop.settings.images import NucleiSettings
from tomoloop.tasks import groups
from tomoloop.tasks.nuclei.train import trainer_for

BRIEF = {"title": "m", "epochs": 1, "steps_per_epoch": 2, "size": 32}


def follow_own_flows(numbers):
    numbers = torch.as_tensor(numbers)[None]
    return flows.follow(flows.flows_of(numbers), numbers > 0, 3)[0]


def test_a_disc_flows_to_its_middle():
    offset = np.indices((21, 21)) - 10
    radius = np.hypot(*offset)
    found = flows.flows_of(torch.tensor(radius < 9)[None])[0].numpy()
    ring = (radius > 1) & (radius < 9)
    assert ((found * -offset).sum(0)[ring] / radius[ring]).min() > 0.9
    assert not found[:, radius >= 9].any()


def test_real_masks_come_back_from_their_flows(public_data):
    total = instances.Matches()
    for file in sorted((public_data / "nuclei/consep/inst").iterdir())[::40]:
        true = read_nuclei(file, None, ())[0]
        total += instances.compare(true, follow_own_flows(true))[0]
    assert total.panoptic_quality > 0.95


def test_flows_turn_with_the_image(stained):
    numbers = torch.tensor(stained(0)[1])[None]
    for turn in IN_PLANE:
        back = turn.undo(flows.turned_back(flows.flows_of(turn.apply(numbers)), turn))
        assert (back * flows.flows_of(numbers)).sum(1)[numbers > 0].mean() > 0.95


def test_scores_on_a_case_worked_by_hand():
    true = np.array([[1, 1, 1, 1, 0, 2, 2, 0, 7, 7, 0]])
    found = np.array([[5, 5, 5, 0, 0, 2, 0, 0, 1, 1, 0]])
    scores = instances.compare(true, found, (true > 0) * 1, np.where(found == 1, 3, found > 0))
    # IoUs are 0.75, exactly 0.5 (no match) and 1.
    assert scores[0].panoptic_quality == pytest.approx(1.75 / 3)
    assert scores[0].average_precision(0.5) == pytest.approx(2 / 4)
    assert scores[0].average_precision() == pytest.approx((5 * 2 / 4 + 5 * 1 / 5) / 10)
    assert {kind: one.panoptic_quality for kind, one in scores.items() if kind} == {
        1: pytest.approx(0.3),
        3: 0,
    }


def test_from_folders_to_scores(nuclei_model, stained, capsys):
    image, numbers, types = stained(99, 200)
    for name, values in (
        ("new", image),
        ("inst/new", numbers.astype(np.uint16)),
        ("type/new", types),
    ):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(values).save(f"{name}.png")
    line = ["nuclei", "predict", "--model", str(nuclei_model), "--data", "new.png", "--output"]
    assert (
        main([*line, "out"])
        == main([*line, "tiled", "--tile", "48"])
        == main([*line, "turned", "--tta", "8"])
        == 0
    )
    assert main([*line, "out"]) == 0
    assert main([*line, "out", "--tta", "2"]) == 1
    whole, tiled = (tifffile.imread(f"{folder}/new__instances.tif") for folder in ("out", "tiled"))
    assert (whole != tiled).mean() < 1e-3
    with Path("out/new__nuclei.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["area"]) for row in rows] == np.bincount(whole.ravel())[1:].tolist()
    for folder in ("out", "turned"):
        scores = tomoloop.nuclei.evaluate(folder, "inst", "type")
        assert scores.overall.panoptic_quality > 0.75
        assert list(scores.by_type) == ["blue", "brown"]
        assert min(one.panoptic_quality for one in scores.by_type.values()) > 0.65
    assert (
        main(
            ["nuclei", "evaluate", "--prediction", "out", "--instances", "inst", "--output", "out"]
        )
        == 0
    )
    assert "all nuclei" in capsys.readouterr().out
    Image.fromarray(types * 3).save("type/new.png")
    assert not tomoloop.nuclei.evaluate("turned", "inst", "type").by_type
    assert (
        tomoloop.nuclei.evaluate("turned", "inst", "type", classes="1-3=blue,4-6=brown") == scores
    )


def test_a_blank_image_has_no_nuclei(nuclei_model):
    Image.new("RGB", (50, 40), (230, 200, 220)).save("blank.png")
    *_, table = tomoloop.nuclei.predict("blank.png", nuclei_model, "out")
    assert table.read_text() == "nucleus,type,y,x,area\n"


def test_flow_targets_follow_the_augmented_masks(nuclei_folders):
    options = {"aug_rot_xy": "1:-180,180", "aug_shear": 1, "size": 64}
    task = run(
        trainer_for(NucleiSettings.parse(nuclei_folders | BRIEF | options)), lambda _: None
    ).task
    batch = task.training_batch(np.random.default_rng(0).spawn(task.batch_size))
    numbers = batch.labels[:, 0, 0]
    assert (batch.images[:, 0, 0][numbers > 0].mean() + 0.8) < batch.images[:, 0, 0][
        numbers == 0
    ].mean()
    perfect = torch.zeros(len(numbers), 5, 1, 64, 64)
    perfect[:, :2, 0] = 5 * flows.flows_of(numbers)
    task.forward = lambda images: perfect
    assert task.tally(batch)[0, 0] == 0
    assert (
        instances.compare(numbers[0].clamp(min=0).numpy(), follow_own_flows(numbers[0]))[
            0
        ].panoptic_quality
        > 0.85
    )


def test_masks_in_every_format(stained):
    _, numbers, types = stained(0)
    np.save("a.npy", numbers * 3.0)
    tifffile.imwrite("a.tif", numbers)
    savemat("a.mat", {"inst_map": numbers, "type_map": types, "centroids": np.zeros((3, 2))})
    expected = read_nuclei(Path("a.tif"), None, numbers.shape)
    assert expected[1] is None
    assert (read_nuclei(Path("a.npy"), None, numbers.shape)[0] == expected[0]).all()
    assert (np.stack(read_nuclei(Path("a.mat"), None, numbers.shape)) == [expected[0], types]).all()
    with pytest.raises(TomoloopError, match=r"a\.tif is 1x96x96.*one 9x9 mask"):
        read_nuclei(Path("a.tif"), None, (9, 9))


def test_real_mat_files_and_fluorescence_train(public_data):
    both, dsb = public_data / "nuclei/cellseg_models", public_data / "nuclei/stardist_dsb2018"
    assert tomoloop.nuclei.train(both, both, **BRIEF).completed
    run = tomoloop.nuclei.train(dsb / "img2d.tif", dsb / "mask2d.tif", **BRIEF | {"title": "dapi"})
    assert len(tomoloop.nuclei.predict(dsb / "img2d.tif", run.folder, "out")) == 3


def test_a_source_image_stays_on_one_side():
    names = [f"train_{image}_{tile:03d}" for image in range(1, 28) for tile in range(16)]
    held = groups.hold_out(groups.source_images(names), 0.1, 0)
    assert sum(held) == 48
    assert all(len(set(held[first : first + 16])) == 1 for first in range(0, len(names), 16))
    assert sum(groups.hold_out(groups.source_images([f"img_{n}" for n in range(20)]), 0.1, 0)) == 2
