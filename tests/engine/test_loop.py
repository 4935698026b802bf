import csv
import threading

import pytest
import torch
from torch import nn

from tomoloop import TomoloopError
from tomoloop.engine.devices import choose_device
from tomoloop.engine.loop import Trainer
from tomoloop.events import Checkpoint, Epoch, Step, run
from tomoloop.settings import LoopSettings


class SetClassifier:
    """Nothing like segmentation: batches are lists of point sets, and the network has dropout."""

    best_by = "loss"

    def __init__(self):
        torch.manual_seed(0)
        self.network = nn.Sequential(
            nn.Linear(2, 16, bias=False), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1)
        )
        self.count, self.saved, self.spoil = 8, [], lambda: 0

    def training_batch(self, rng):
        return [
            (torch.tensor(rng.normal(y, 1, (rng.integers(3, 9), 2))).float(), y)
            for y in rng.choice([-1, 1], self.count)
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
        self.count //= 2
        return f"batches of {self.count}" if self.count else None

    def save(self, weights):
        self.saved.append(weights)
        weights.write_text("weights")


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
    task.spoil = lambda: torch.empty(2**60, dtype=torch.uint8) if task.count > 2 else 0
    assert heard.run(start(task, epochs=1)).completed
    assert "Out of memory: batches of 2" in heard.text


def test_one_folder_takes_one_process(heard):
    first = start(SetClassifier(), epochs=1)
    next(event for event in first if isinstance(event, Step))
    with pytest.raises(TomoloopError, match="Another process"):
        heard.run(start(SetClassifier(), epochs=1))
    first.close()


@pytest.mark.parametrize("wanted", ["97", "0,1", "tpu"])
def test_an_absent_device_is_an_error(wanted):
    with pytest.raises(TomoloopError, match=f"--gpu {wanted}.*cpu"):
        choose_device(wanted)
