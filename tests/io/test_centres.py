import numpy as np
import pytest

from tomoloop import TomoloopError, Volume
from tomoloop.io.centres import centres_for, read_centres


def volume(name="TS_01", size=10):
    return Volume(np.broadcast_to(0, (40, 60, 80)), size, name)


def star(columns, rows, before=""):
    return (
        before
        + "data_particles\n\nloop_\n"
        + "".join(f"_rln{c}\n" for c in columns.split())
        + rows
        + "\n"
    )


PLAIN = "CoordinateX CoordinateY CoordinateZ"
OPTICS = "data_optics\n\nloop_\n_rlnOpticsGroup\n_rlnTomoTiltSeriesPixelSize\n1 1.0\n2 2.5\n\n"
WARP = (
    "data_optics\nloop_\n_rlnOpticsGroup\n_rlnTomoTiltSeriesPixelSize\n_rlnImagePixelSize\n1 1 5\n"
)
TURNED = (
    "TomoSubtomogramRot TomoSubtomogramTilt TomoSubtomogramPsi "
    "OriginXAngst OriginYAngst OriginZAngst"
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "x,y,z\n30,20,10\n"),
        ("a.CSV", "\ufeffZ; Y ;X;note\r\n\r\n10,0;20;30;a\r\n;;;\r\n"),
        ("a.tsv", "z\ty\tx\n10\t20\t30"),
        ("a.csv", "index,axis-0,axis-1,axis-2\n0,10,20,30\n"),
        ("a.csv", 'sep=;\r"x";"y";"z";\r"3,0E+01";"20";"10";\r'),
        ("a.star", star(PLAIN, "30 20 10")),
        ("a.star", star(PLAIN, "30 20 10", "data_optics\nloop_\n_rlnVoltage\n# version 50001\n")),
        ("a.star", star(f"{PLAIN} OpticsGroup TomoName", "60 40 20 1 TS_01.tomostar", WARP)),
        ("a.star", star(f"{PLAIN} OpticsGroup TomoName", "300 200 100 1 TS_01", WARP)),
        ("a.star", star(f"{PLAIN} DetectorPixelSize MicrographName", "60 40 20 5 TS_01_9Apx.mrc")),
        ("a.star", star(f"{PLAIN} MicrographName", "0.375 0.33333333 0.25 TS_01.tomostar")),
        # RELION's matrix for these angles takes (x, y, z) to (-z, -x, y).
        ("a.star", star(f"{PLAIN} {TURNED}", "27 19 12 90 90 0 10 20 30")),
        ("a.star", star(PLAIN, "30 20 10", "data_empty\n").replace("\n", "\r\r")),
        ("a.star", star(f"{PLAIN} OpticsGroup", "120 80 40 2", OPTICS)),
        ("a.star", star(f"{PLAIN} OriginXAngst OriginYAngst OriginZAngst", "31 20 8 10 0 -20")),
        (
            "a.star",
            star(
                "CenteredCoordinateXAngst CenteredCoordinateYAngst CenteredCoordinateZAngst",
                "-100 -100 -100",
            ),
        ),
    ],
)
def test_every_convention_gives_the_same_voxel(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    np.testing.assert_allclose(centres_for([volume()], [name])[0], [[10, 20, 30]])


def test_rows_go_to_the_tomograms_that_they_name(tmp_path):
    (tmp_path / "a.star").write_text(
        star(f"{PLAIN} TomoName", "1 1 1 010\n2 2 2 001.tomostar\n3 3 3 7")
    )
    first, second = centres_for([volume("001_10.00Apx"), volume("010_10.00Apx")], ["a.star"])
    assert (first.tolist(), second.tolist()) == ([[2, 2, 2]], [[1, 1, 1]])


def test_the_pixel_size_can_be_given(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n120,80,40")
    assert centres_for([volume()], ["a.csv"], 2.5)[0].tolist() == [[10, 20, 30]]
    with pytest.raises(TomoloopError, match="no voxel size"):
        centres_for([volume(size=None)], ["a.csv"], 2.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5,6", "must name the columns"),
        ("x,y,z\n1,2,3\n1,,3", "y in entry 2"),
        ("", "a.csv"),
        ("x,y,z\n10,5,20,5,30,5", "entry 1 has more cells"),
        ('x,y,z\n"1,030",2,3', "'1,030', which may mark thousands"),
        ("x;y;z\n1.030;2,5;3", "'1.030', which may mark thousands"),
        ("x,y,z,X\n1,2,3,4", "two columns called x"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(TomoloopError, match=message):
        read_centres(tmp_path / "a.csv")


def test_joined_files_keep_every_row_and_another_tomograms_rows_are_refused(tmp_path):
    (tmp_path / "a.star").write_text(star(f"{PLAIN} TomoName", "1 1 1 TS_77") * 2)
    assert len(centres_for([volume("tomo77")], ["a.star"])[0]) == 2
    with pytest.raises(TomoloopError, match="TS_77"):
        centres_for([volume()], ["a.star"])
