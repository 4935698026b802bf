import numpy as np
import pytest

from tomoloop import TomoloopError, Volume
from tomoloop.io.labels import LabelVolume
from tomoloop.settings import LabelSettings


def mask(values, dtype, **settings):
    labels = LabelVolume.read(Volume(np.array([[values]], dtype), name="mask.mrc"))
    return labels.mask("a", LabelSettings.parse(settings or {"feature": "a"}))[...].ravel().tolist()


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0, 1], "f4"),
        ([0, 255], "u1"),
        ([0, 7], "i2"),
        ([False, True], "?"),
        ([-128, -127], "i1"),
        ([128, 129], "u1"),
    ],
)
def test_two_values_are_a_mask(values, dtype):
    assert mask(values, dtype) == [0, 1]


def test_classes_and_ignore():
    assert mask([0, 1, 2, 3, -1], "i2", classes="1=a,2=b,3=a", ignore_label=-1) == [0, 1, 0, 1, 2]
    assert mask([0, 1, 2], "u1", feature="a", ignore_label=2) == [0, 1, 2]


def test_other_values_are_named_with_the_flags_that_settle_them():
    with pytest.raises(
        TomoloopError, match=r"mask.mrc holds the values 0, 1, 2.*--classes.*--ignore-label"
    ):
        mask([0, 1, 2], "u1")
    with pytest.raises(TomoloopError, match=r"not whole numbers \(0, 0.5"):
        mask([0, 0.5], "f4")


def test_a_mask_saved_by_imod(public_data):
    assert LabelVolume.read(public_data / "cryoet/imod_crops/test_blob_detect_mask.rec").values == [
        0,
        1,
    ]
