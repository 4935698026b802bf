import csv
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

from tomoloop import TomoloopError
from tomoloop.engine.devices import choose_device
from tomoloop.engine.loop import Trainer
from tomoloop.events import Checkpoint, Epoch, Step, run
from tomoloop.io.atomic import write_text
from tomoloop.io.runs import RunFolder
from tomoloop.settings import LoopSettings


class SetClassifier:
    """Nothing like segmentation: batches are lists of point sets, and the network has dropout."""

    best_by, score, cure = "loss", "accuracy", "Try harder."

    def __init__(self):
        torch.manual_seed(0)
        self.network = nn.Sequential(
            nn.Linear(2, 16, bias=False), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1)
        )
        self.encoder = self.network[:1]
        self.batch_size, self.saved, self.spoil = 8, [], lambda: 0

    def training_batch(self, rngs):
        return [
            (torch.tensor(rng.normal(y, 1, (rng.integers(3, 9), 2))).float(), y)
            for rng in rngs
            for y in rng.choice([-1, 1], 1)
        ]

    def validation_batches(self):
        return [[(torch.full((3, 2), float(y)), y) for y in (-1, 1)]]

    def tally(self, batch):
        margins = (
            torch.stack([y * self.network(points).float().mean() for points, y in batch])
            + self.spoil()
        )
        return torch.stack(
            [nn.functional.softplus(-margins).sum(), (margins > 0).sum(), torch.tensor(len(batch))]
        )

    def loss(self, tally):
        return tally[0] / tally[2]

    def metrics(self, tally):
        return {"accuracy": (tally[1] / tally[2]).item()}

    def shrink(self):
        self.batch_size //= 2
        return f"batches of {self.batch_size}" if self.batch_size else None

    def save(self, weights):
        self.saved.append(weights)
        write_text(weights, "weights")


def start(task, stop=None, **settings):
    settings = LoopSettings.parse({"title": "run", "steps_per_epoch": 10, **settings})
    return Trainer(task, settings, choose_device("cpu")).run(stop)


def test_any_task_learns_and_is_logged(heard):
    finished = heard.run(start(SetClassifier(), epochs=4))
    assert [step.number for step in heard.of(Step)] == list(range(1, 41))
    assert finished.history[-1].training["accuracy"] > 0.9
    with (finished.folder / "training_log.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["val_loss"]) for row in rows] == pytest.approx(
        [e.validation["loss"] for e in heard.of(Epoch)], rel=1e-4
    )


def test_random_state_is_restored_with_the_rest(heard):
    whole, stop = SetClassifier(), threading.Event()
    expected = heard.run(start(whole, epochs=3, output="whole"))
    run(
        start(SetClassifier(), stop, epochs=3),
        lambda e: isinstance(e, Step) and e.number == 14 and stop.set(),
    )
    resumed = SetClassifier()
    finished = heard.run(start(resumed, epochs=3, resume=True))
    torch.testing.assert_close(
        resumed.network.state_dict(), whole.network.state_dict(), atol=0, rtol=0
    )
    assert [e.training for e in finished.history] == [e.training for e in expected.history]


def test_the_schedule_fits_itself_to_a_budget_of_minutes(heard, monkeypatch):
    job = start(SetClassifier(), minutes=1)
    monkeypatch.setattr(
        "tomoloop.engine.loop.time", type("Clock", (), {"monotonic": iter(range(999)).__next__})
    )
    history = heard.run(job).history
    assert len(heard.of(Step)) == 60
    assert heard.of(Step)[14].remaining == pytest.approx(45)
    assert history[1].learning_rate == pytest.approx(1e-2)
    assert history[-1].learning_rate < 5e-4


def test_only_better_weights_are_kept(heard):
    task = SetClassifier()
    task.spoil = lambda: -50 * (len(heard.of(Epoch)) >= 2 and not task.network.training)
    heard.run(start(task, epochs=4))
    assert len(heard.of(Checkpoint)) == len(task.saved) == 2


def test_a_task_can_choose_its_best_weights_by_a_metric(heard):
    task, scores = SetClassifier(), iter([0.1, 0.5, 0.4, 0.6, 0.2])
    task.best_by = "skill"
    task.metrics = lambda tally: {"skill": next(scores)} if tally[2] == 2 else {}
    heard.run(start(task, epochs=5))
    assert len(task.saved) == 3


def test_a_nan_loss_stops_the_run_and_spares_the_weights(heard):
    task = SetClassifier()
    task.spoil = lambda: torch.nan if heard.of(Epoch) else 0
    with pytest.raises(TomoloopError, match=r"nan at step 10.*--lr-start.*last good weights"):
        heard.run(start(task, epochs=3))
    assert len(task.saved) == 1


def test_running_out_of_memory_shrinks_the_batch(heard):
    task = SetClassifier()
    task.spoil = lambda: torch.empty(2**60, dtype=torch.uint8) if task.batch_size > 2 else 0
    assert heard.run(start(task, epochs=1)).completed
    assert "Out of memory: batches of 2" in heard.text


def test_one_folder_takes_one_process(heard):
    first = start(SetClassifier(), epochs=1)
    next(event for event in first if isinstance(event, Step))
    with pytest.raises(TomoloopError, match="Another process"):
        heard.run(start(SetClassifier(), epochs=1))
    first.close()


@pytest.mark.parametrize("wanted", ["97", "96,97", "cpu,0", "tpu", ""])
def test_an_absent_device_is_an_error(wanted):
    with pytest.raises(TomoloopError, match=f"--gpu {wanted}.*cpu"):
        choose_device(wanted)


@pytest.mark.parametrize(
    ("schedule", "left"), [("hold", 1 / 2.4), ("cosine", 0.1464), ("linear", 0.25), ("constant", 1)]
)
def test_schedules(schedule, left, heard):
    options = {"lr_start": 0.011, "lr_end": 0.001, "steps_per_epoch": 1, "checkpoint_every": 0}
    history = heard.run(start(SetClassifier(), epochs=28, schedule=schedule, **options)).history
    assert history[21].learning_rate == pytest.approx(0.001 + 0.01 * left, rel=1e-3)


@pytest.mark.parametrize(("optimiser", "state"), [("sgd", "momentum_buffer"), ("adamw", "exp_avg")])
def test_other_optimisers_learn_and_resume(optimiser, state, heard):
    options, stop = {"epochs": 4, "optimiser": optimiser, "lr_start": 0.05}, threading.Event()
    expected = heard.run(start(SetClassifier(), output="whole", **options)).history[-1]
    assert expected.training["accuracy"] > 0.9
    run(start(SetClassifier(), stop, **options), lambda e: isinstance(e, Epoch) and stop.set())
    assert any(state in name for name in RunFolder(Path("run"), "run").load()[1])
    assert (
        heard.run(start(SetClassifier(), resume=True, **options)).history[-1].training
        == expected.training
    )


def test_checkpoints_are_periodic_and_few(heard):
    heard.run(start(SetClassifier(), epochs=9, checkpoint_every=2, keep_checkpoints=2))
    assert sorted(file.stem[-2:] for file in Path("run/checkpoints").iterdir()) == ["06", "08"]


def with_losses(losses, score=1.0):
    """A task whose epochs report these (training, validation) losses."""
    task, values = SetClassifier(), iter(value for pair in losses for value in pair)
    task.metrics = lambda tally: {"loss": next(values), "accuracy": score}
    return task


def unfreezing_step(task, heard, **options):
    """The last step that left the encoder as it was."""
    first, changed = task.encoder[0].weight.clone(), []

    def listen(event):
        heard(event)
        if isinstance(event, Step):
            changed.append(not torch.equal(task.encoder[0].weight, first))

    run(
        start(
            task,
            epochs=100,
            steps_per_epoch=1,
            freeze="first",
            unfreeze_window=2,
            checkpoint_every=0,
            **options,
        ),
        listen,
    )
    return changed.index(True)


@pytest.mark.parametrize(
    ("flat_from", "options", "step"),
    [
        (0, {}, 7),
        (7, {}, 11),
        (99, {}, 15),
        (99, {"unfreeze_gain": 0.5}, 7),
        (0, {"unfreeze_earliest": 0}, 4),
        (99, {"unfreeze_latest": 0.3}, 30),
    ],
)
def test_the_encoder_is_freed_when_the_loss_flattens(flat_from, options, step, heard):
    task = with_losses([(0.9 ** min(epoch, flat_from), 1) for epoch in range(100)])
    assert unfreezing_step(task, heard, **options) == step
    assert Path("run/checkpoints/frozen.safetensors").exists()
    epochs = heard.of(Epoch)
    assert [epoch.number for epoch in epochs] == list(range(1, 101))
    assert max(epoch.learning_rate for epoch in epochs[step:]) == pytest.approx(1e-4)


def test_the_second_rate_is_never_above_the_first(heard):
    unfreezing_step(SetClassifier(), heard, lr_start=1e-3, lr_unfrozen=0.5)
    assert max(epoch.learning_rate for epoch in heard.of(Epoch)) == pytest.approx(1e-3)


def test_collapsed_weights_replace_nothing_and_early_zeros_stop_nothing(heard):
    task, scores = SetClassifier(), iter([0] * 20 + [1, 1] + [0] * 4)
    task.validation_batches, task.metrics = list, lambda tally: {"accuracy": next(scores)}
    assert heard.run(start(task, epochs=26, steps_per_epoch=1, checkpoint_every=0)).completed
    assert len(task.saved) == 22
    assert "Earlier weights are kept" in heard.text


def test_a_collapse_stops_the_run_before_it_unfreezes(heard, monkeypatch):
    monkeypatch.setattr("tomoloop.engine.health.FEWEST_STEPS", 0)
    with pytest.raises(TomoloopError, match=r"accuracy has been zero for 8 epochs.*Try harder"):
        unfreezing_step(with_losses([(1, 1)] * 100, score=0), heard)
    assert "encoder trains" not in heard.text
    resumed = start(
        with_losses([(1, 1)] * 100, 0), epochs=10, steps_per_epoch=1, resume=True, collapse_after=0
    )
    assert heard.run(resumed).completed


@pytest.mark.parametrize("slope", [0, 0.2])
def test_overfitting_is_pointed_out_once(slope, heard):
    task = with_losses([(1 / epoch, 1 + slope * abs(epoch - 2)) for epoch in range(1, 10)])
    heard.run(start(task, epochs=9, steps_per_epoch=1))
    assert heard.text.count("overfitting: since epoch 2") == bool(slope)
