import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional

from tomoloop.geometry import Region
from tomoloop.ops import losses, metrics
from tomoloop.ops.components import without_small_objects
from tomoloop.settings.training import LossSettings


def loss_of(logits, labels, exclusive=False, **settings):
    loss = losses.Loss(LossSettings(**settings), list("abc"), exclusive)
    return loss(loss.tally(logits, labels))


@pytest.fixture
def classes():
    """Logits, class numbers and one-hot labels of three exclusive classes."""
    torch.manual_seed(0)
    numbers = torch.randint(4, (2, 50))
    return torch.randn(2, 3, 50), numbers, functional.one_hot(numbers).movedim(2, 1)[:, 1:].byte()


def test_exclusive_cross_entropy_is_torchs_with_class_weights(classes):
    logits, numbers, labels = classes
    ours = loss_of(logits, labels, True, dice=0, class_weights="a=3,c=0.5")
    weights = torch.tensor([1, 3, 1, 0.5])
    theirs = functional.cross_entropy(
        functional.pad(logits, (0, 0, 1, 0)), numbers, weights, reduction="none"
    )
    torch.testing.assert_close(ours, theirs.mean())


def test_an_exclusive_class_without_labels_is_not_taken_for_background():
    labels = torch.tensor([0, 2, 2], dtype=torch.uint8).view(1, 3, 1)
    assert loss_of(torch.tensor([-9.0, 9, -9]).view(1, 3, 1), labels, True, dice=0) < 1e-3
    assert loss_of(torch.tensor([9.0, -9, -9]).view(1, 3, 1), labels, True, dice=0) > 8


def test_focal_generalised_dice_and_the_penalty_follow_their_formulas(classes):
    logits, _, labels = classes
    p, y, off = logits.sigmoid(), labels.float(), {"bce": 0, "dice": 0}
    right = p * y + (1 - p) * (1 - y)
    focal = (-((1 - right) ** 3) * right.log()).mean()
    w = 1 / y.sum((0, 2)) ** 2
    generalised = 1 - 2 * (w * (p * y).sum((0, 2))).sum() / (w * (p + y).sum((0, 2))).sum()
    torch.testing.assert_close(loss_of(logits, labels, focal=2, focal_gamma=3, **off), 2 * focal)
    torch.testing.assert_close(loss_of(logits, labels, generalised_dice=1, **off), generalised)
    penalty = loss_of(logits, labels, logit_penalty=0.1) - loss_of(logits, labels)
    torch.testing.assert_close(penalty, 0.1 * logits.square().mean())


def test_the_loss_and_its_gradient_match_autograd():
    torch.manual_seed(0)
    logits = (3 * torch.randn(2, 3, 4, 5, 6)).requires_grad_()
    labels = torch.randint(3, logits.shape, dtype=torch.uint8)
    ours = loss_of(logits, labels, bce=0.7, dice=1.3)
    expected = 0
    for feature in range(3):
        known = labels[:, feature] != 2
        z, y = logits[:, feature][known], labels[:, feature][known].float()
        overlap = (2 * (z.sigmoid() * y).sum() + 1) / (z.sigmoid().sum() + y.sum() + 1)
        expected += (
            0.7 * functional.binary_cross_entropy_with_logits(z, y) + 1.3 * (1 - overlap)
        ) / 3
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in (ours, expected)))


def test_precision_and_recall_count_only_supervised_voxels():
    logits = torch.tensor([9.0, 9, -9, -9, 9])
    labels = torch.tensor([1, 0, 1, 1, 2], dtype=torch.uint8)
    precision, recall = losses.precision_recall(
        losses.Loss(LossSettings(), "a").tally(logits.view(1, 1, -1), labels.view(1, 1, -1))
    )
    assert (precision.item(), recall.item()) == pytest.approx((1 / 2, 1 / 3))


@pytest.mark.parametrize("tolerance", [0, 1, 1.5, 3])
def test_curves_match_a_distance_transform(rng, tolerance):
    probability = (rng.random((9, 14, 15)) ** 60).astype(np.float32)
    labels = rng.choice(np.uint8([0, 1, 2]), probability.shape, p=[0.88, 0.02, 0.1])
    plain, tolerant = metrics.curves(
        metrics.count(probability, labels, tolerance, Region.of(labels.shape))
    )
    for index in (9, 49, 89):
        found, true = (probability >= metrics.THRESHOLDS[index]) & (labels != 2), labels == 1
        assert plain.dice[index] == pytest.approx(
            2 * (found & true).sum() / (found.sum() + true.sum())
        )
        assert tolerant.precision[index] == pytest.approx(
            (ndimage.distance_transform_edt(~true)[found] <= tolerance).mean()
        )
        assert tolerant.recall[index] == pytest.approx(
            (ndimage.distance_transform_edt(~found)[true] <= tolerance).mean()
        )


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 5))
def test_small_objects_go_whichever_slabs_they_span(seed, smallest, depth):
    mask = np.random.default_rng(seed).random((11, 12, 13)) < 0.28
    objects = ndimage.label(mask)[0]
    kept = [
        slab
        for _, slab in without_small_objects(mask, smallest, depth * 12 * 13)
        if slab is not None
    ]
    assert np.array_equal(
        np.concatenate(kept), mask & (np.bincount(objects.ravel())[objects] >= smallest)
    )
