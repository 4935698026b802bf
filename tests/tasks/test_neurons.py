import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tomoloop
from tomoloop import TomoloopError
from tomoloop.cli import main
from tomoloop.ops.trees import COLUMNS, NAMES
from tomoloop.tasks.neurons import graphs
from tomoloop.tasks.neurons.graphs import read_tree

morphio = pytest.importorskip("morphio")
pytest.importorskip("torch_geometric")

# A soma at (10, 0, 0), a dendrite that forks 4 up, and a straight axon.
FORK = """# Größe in µm
1 1 10 0 0 5 -1
2 3 10 1 0 1 1
3 3 10 3 0 1 2
4 3 10 5 0 1 3
5 3 13 9 0 1 4
6 3 10 8 0 1 4
7 2 10 -1 0 0.5 1
8 2 10 -11 0 0.5 7
"""
BRIEF = {"title": "m", "epochs": 1, "steps_per_epoch": 2, "batch_size": 4}


def column(tree, name):
    return tree.features[:, NAMES.index(name)]


def test_a_tree_worked_by_hand_in_every_format():
    Path("a.SWC").write_text(FORK.replace("\n", "\r\n"), "latin-1")
    tree = read_tree(Path("a.SWC"))
    assert tree.parents.tolist() == [0, 0, 1, 1, 0]
    assert (np.exp(column(tree, "path")) - np.exp(column(tree, "path")[0])) == pytest.approx(
        [0, 4, 9, 7, 10], abs=1e-4
    )
    assert np.exp(column(tree, "diameter"))[1:] == pytest.approx([2, 2, 2, 1], abs=0.02)
    assert column(tree, "x").tolist() == [0, 0, 3, 0, 0]
    assert column(tree, "bend")[2:4] == pytest.approx([0.8, 1])
    assert np.exp(column(tree, "tips")) == pytest.approx([3, 2, 1, 1, 1])
    assert read_tree(Path("a.SWC"), "axon").places.tolist() == [[10, 0, 0], [10, -11, 0]]
    with pytest.raises(TomoloopError, match="no apical neurites"):
        read_tree(Path("a.SWC"), "apical")
    cell = morphio.Morphology(FORK.partition("\n")[2], "swc").as_mutable()
    cell.soma.points, cell.soma.diameters = (
        [[9, -1, 0], [9, 1, 0], [11, 1, 0], [11, -1, 0]],
        [1] * 4,
    )
    cell.soma.type = morphio.SomaType.SOMA_SIMPLE_CONTOUR
    for name in ("a.asc", "a.h5"):
        cell.write(name)
        np.testing.assert_allclose(read_tree(Path(name)).features, tree.features, atol=1e-4)


@pytest.mark.parametrize("types", ["00000000", "00056606", "00100000"])
def test_skeletons_without_a_soma_or_types(types):
    rows = [line.split() for line in FORK.splitlines()[1:]]
    lines = [" ".join([row[0], kind, *row[2:]]) for row, kind in zip(rows, types, strict=True)]
    Path("a.swc").write_text("\n".join(reversed(lines)))
    tree = read_tree(Path("a.swc"))
    assert not tree.has_soma
    assert np.exp(column(tree, "tips")[0]) == pytest.approx(3)
    assert np.isfinite(tree.features).all()


@pytest.mark.parametrize("text", ["", "1 1 0 0 0 1 -1", "1 3 0 0", "1 3 0 0 0 1 9", "hello"])
def test_bad_files_are_named(text):
    Path("bad.swc").write_text(text)
    with pytest.raises(TomoloopError, match=r"bad\.swc"):
        read_tree(Path("bad.swc"))


def test_trees_are_cached_by_content(monkeypatch):
    Path("a.swc").write_text(FORK)
    first = read_tree(Path("a.swc"))
    with monkeypatch.context() as patch:
        patch.setattr(graphs, "read_morphology", None)
        assert (read_tree(Path("a.swc")).features == first.features).all()
    Path("a.swc").write_text(FORK.replace("-11", "-21"))
    assert read_tree(Path("a.swc")).places[-1, 1] == -21


def test_all_public_morphologies_load(public_data):
    with tarfile.open(public_data / "neurons/swc.tar.bz2") as archive:
        archive.extractall(filter="data")
    trees = [read_tree(file) for file in Path().glob("*/*.swc")]
    assert len(trees) == 393
    assert all(np.isfinite(tree.features).all() and tree.has_soma for tree in trees)


@pytest.mark.parametrize("arch", ["default", "morphoclass"])
def test_train_predict_and_evaluate(arch, neuron_table, capsys):
    line = (
        f"neurons train --table {neuron_table} --title m --arch {arch} --epochs 1 "
        "--steps-per-epoch 60 --batch-size 8"
    )
    assert main(line.split()) == 0
    assert (
        main(f"neurons predict --model m --data {neuron_table.parent} --output p.csv".split()) == 0
    )
    with Path("p.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["file", "label", "p_long", "p_short"]
    assert all(Path(row["file"]).name.startswith(row["label"]) for row in rows)
    assert main(f"neurons evaluate --model m --table {neuron_table}".split()) == 0
    assert "Accuracy 1.000" in capsys.readouterr().out


def test_the_scaler_sees_only_training_neurons(neuron_table):
    Path("giant.swc").write_text(FORK.replace("-11", "-1e6"))
    Path("v.csv").write_text("File;Label\r\ngiant.swc;long\r\n", "utf-8-sig")
    options = BRIEF | {"scaler": "minmax", "features": "position"}
    run = tomoloop.neurons.train(neuron_table, validation_table="v.csv", **options)
    card = json.loads(run.weights.with_suffix(".json").read_text())
    assert len(card["centre"]) == len(COLUMNS["position"])
    assert min(card["centre"]) > -1000
    assert run.history[0].validation


def test_a_module_of_ones_own_and_grouped_cross_validation(neuron_table):
    from torch_geometric.utils import segment

    class Mean(torch.nn.Linear):
        def forward(self, batch):
            return super().forward(segment(batch.x, batch.ptr, "mean"))

    options = {"title": "cv", "epochs": 1, "steps_per_epoch": 30, "lr_start": 0.1, "batch_size": 8}
    assert (
        tomoloop.neurons.cross_validate(neuron_table, network=Mean, folds=3, **options).accuracy
        > 0.9
    )
    with Path("cv/predictions.csv").open() as file, neuron_table.open() as table:
        pairs = {
            (a["group"], b["fold"])
            for a, b in zip(csv.DictReader(table), csv.DictReader(file), strict=True)
        }
    assert (len(pairs), len({fold for _, fold in pairs})) == (6, 3)
    assert tomoloop.neurons.evaluate(neuron_table, "cv/fold_1", network=Mean).accuracy > 0.9
    with pytest.raises(TomoloopError, match="module of your own"):
        tomoloop.neurons.evaluate(neuron_table, "cv/fold_1")


def test_a_run_resumes_and_its_network_is_checked(neuron_table):
    assert tomoloop.neurons.train(neuron_table, check=True, **BRIEF).parameters > 10_000
    tomoloop.neurons.train(neuron_table, **BRIEF)
    assert len(tomoloop.neurons.train(title="m", resume=True, epochs=3).history) == 3
