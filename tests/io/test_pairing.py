from pathlib import Path

import pytest

from tomoloop import TomoloopError
from tomoloop.io.pairing import pair


def paired(tomograms, labels):
    paths = ([Path(f"{name}.mrc") for name in names.split()] for names in (tomograms, labels))
    return " ".join(path.stem for path in pair(*paths, "labels"))


@pytest.mark.parametrize(
    ("tomograms", "labels", "expected"),
    [
        ("TS_9_rec TS_90_rec", "TS_90_actin TS_9_actin", "TS_9_actin TS_90_actin"),
        ("TS_9_rec", "TS_90_actin TS_9_actin", "TS_9_actin"),
        ("TS_1 TS_2", "TS_2_80S TS_1_80S", "TS_1_80S TS_2_80S"),
        ("TS_1_SIRT15 TS_2_SIRT15", "TS_2_hsp60 TS_1_hsp60", "TS_1_hsp60 TS_2_hsp60"),
        ("TS_01 TS_02", "TS_2_m TS_1_m", "TS_1_m TS_2_m"),
        ("cell_v1 cell_v2", "cell_v2_mask cell_v1_mask", "cell_v1_mask cell_v2_mask"),
        ("anything", "else", "else"),
        ("TS_01_10.00Apx TS_02_10.00Apx", "ts_02__mem ts_01__mem", "ts_01__mem ts_02__mem"),
        ("Position_1 Position_1_2", "Position_1_2_m Position_1_m", "Position_1_m Position_1_2_m"),
        ("tomo001 tomo002", "mask002 mask001", "mask001 mask002"),
        ("cell_a_rec cell_b_rec", "cell_b_seg cell_a_seg", "cell_a_seg cell_b_seg"),
        ("TS_1_rec TS_2_bin4_sirt", "TS_2_mask TS_1_seg", "TS_1_seg TS_2_mask"),
    ],
)
def test_partners(tomograms, labels, expected):
    assert paired(tomograms, labels) == expected


@pytest.mark.parametrize(
    ("tomograms", "labels", "named"),
    [
        ("TS_9_rec TS_1_rec", "TS_90_actin TS_1_actin", "TS_9_rec"),
        ("TS_9_rec", "TS_9_actin TS_9_membrane", "TS_9_actin.mrc and TS_9_membrane"),
        ("TS_9_even TS_9_odd", "TS_9_actin", "TS_9_"),
        ("Position_1 Position_2", "Position_1_2_m Position_2_m", "Position_1.mrc"),
        ("TS_1a TS_2b", "TS_1b_mask TS_2a_mask", "TS_1a"),
        ("TS_1_wt TS_2_ko", "TS_1_ko_mask TS_2_wt_mask", "TS_1_wt"),
        ("cell_a cell_b", "cell_a_seg cell_c_seg", "cell_b"),
        ("grid1_TS_1 grid1_TS_2", "grid2_TS_1 grid2_TS_2", "grid1_TS_1"),
    ],
)
def test_missing_or_ambiguous_partners_are_named(tomograms, labels, named):
    with pytest.raises(TomoloopError, match=named):
        paired(tomograms, labels)
