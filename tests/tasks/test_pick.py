import imodmodel
import numpy as np
import pytest
import starfile
from scipy.spatial import KDTree

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.events import run
from tomoloop.io.centres import centres_for, read_centres
from tomoloop.io.picks import series_of
from tomoloop.settings import ExportSettings, FindSettings
from tomoloop.tasks.pick import find

SHAPE = (41, 120, 150)
GRID = np.moveaxis(np.indices(SHAPE), 0, -1)
POINT = (12, 30, 101)
SERIES = """data_global
loop_
_rlnTomoName
_rlnTomoTiltSeriesPixelSize
_rlnTomoSizeX
_rlnTomoSizeY
_rlnTomoSizeZ
01 2 750 600 200
010 1 1 1 1
"""


def ball(centre, radius=6, stretch=1):
    return np.linalg.norm((GRID - centre) * stretch, axis=-1) <= radius


def rod(start, end, radius=3, hollow=0):
    axis = np.subtract(end, start) / np.linalg.norm(np.subtract(end, start))
    along = (GRID - start) @ axis
    aside = np.linalg.norm(GRID - start - along[..., None] * axis, axis=-1)
    return (
        (aside <= radius)
        & (aside >= hollow)
        & (along >= 0)
        & (along <= np.linalg.norm(np.subtract(end, start)))
    )


def picked(mask, size=10, **options):
    return run(find(Volume(mask, size), FindSettings(**options)), lambda event: None)


def assert_at(points, expected, atol):
    assert len(points) == len(expected)
    assert KDTree(points).query(expected)[0].max() < atol


@pytest.mark.parametrize("radius", [2.5, 6, 11])
def test_touching_particles_are_split_and_specks_dropped(radius):
    centres = (
        np.array([20, 40.3, 30])
        + np.array([(0, 0, 0), (0, 0, 1.85), (0, 1.6, 0.9), (0, 4, 7)]) * radius
    )
    mask = np.any([ball(centre, radius) for centre in centres], axis=0) | ball((5, 5, 140), 1)
    assert_at(picked(mask).points, centres, atol=0.5)
    assert len(picked(mask, centroid=True).points) == 2


def test_size_and_spacing_are_in_angstrom():
    mask = (
        ball((20, 30, 30), 4, (2, 1, 1))
        | ball((20, 30, 50), 6, (2, 1, 1))
        | ball((20, 90, 90), 6, (2, 1, 1))
    )
    options = (
        {"size": 0},
        {"size": 4.2 * 50**3},
        {"size": 0, "spacing": 210},
        {"size": 0, "spacing": 190},
    )
    counts = [
        len(run(find(Volume(mask, (20, 10, 10)), FindSettings(**o)), lambda event: None).points)
        for o in options
    ]
    assert counts == [3, 2, 2, 3]


def test_simulated_particles_are_found_once_each(seen):
    inside = [c for c in seen.particle_centres if min(c[1:]) > 6 and max(c[1:]) < 106]
    points = picked(seen.labels == 2).points
    assert KDTree(points).query(inside)[0].max() < 3
    assert len(points) <= len(seen.particle_centres)


@pytest.mark.parametrize("radius", [3, 6])
def test_crossing_filaments_are_followed_straight_through(radius):
    lines = [((15, 12, 10), (25, 105, 140)), ((22, 110, 15), (18, 10, 130))]
    mask = np.any([rod(*line, radius) for line in lines], axis=0) | rod(
        (20, 60, 2), (20, 60, 20), 3
    )
    picks = picked(mask, filament=True, spacing=50)
    assert set(picks.filaments) == {1, 2}
    for start, end in lines:
        axis = np.subtract(end, start) / np.linalg.norm(np.subtract(end, start))
        own = picks.filaments == picks.filaments[np.abs(picks.tangents @ axis).argmax()]
        assert (
            np.linalg.norm(np.cross(picks.points[own] - start, axis), axis=1).max() < 0.4 * radius
        )
        assert np.abs(picks.tangents[own] @ axis).min() > 0.97
        np.testing.assert_allclose(
            np.linalg.norm(np.diff(picks.points[own], axis=0), axis=1), 5, rtol=0.02
        )
        assert own.sum() > 22


def test_a_hollow_tube_is_picked_along_its_axis():
    picks = picked(rod((20, 60, 5), (20, 60, 145), 12, hollow=8), filament=True, spacing=82)
    assert len(picks.points) >= 13
    assert np.abs(picks.points[:, :2] - (20, 60)).max() < 2


def test_a_curved_filament_with_a_gap_is_one():
    arc = np.hypot(np.hypot(GRID[..., 1] - 130, GRID[..., 2] - 75) - 90, GRID[..., 0] - 20) <= 3
    picks = picked(arc & (np.abs(GRID[..., 2] - 60) > 4), filament=True, spacing=40)
    assert set(picks.filaments) == {1}
    assert np.abs(np.linalg.norm(picks.points - (20, 130, 75), axis=1) - 90).max() < 1


@pytest.mark.parametrize(
    ("options", "columns", "expected"),
    [
        ({}, "rlnCoordinate{}", (12, 30, 101)),
        ({"format": "relion4", "tilt_apix": 2.5}, "rlnCoordinate{}", (48, 120, 404)),
        ({"format": "relion4", "tomograms": "t.star"}, "rlnCoordinate{}", (60, 150, 505)),
        ({"format": "relion5"}, "rlnCenteredCoordinate{}Angst", (-85, -300, 260)),
        (
            {"format": "relion5", "tomograms": "t.star"},
            "rlnCenteredCoordinate{}Angst",
            (-80, -300, 260),
        ),
    ],
)
def test_a_known_point_in_each_star_convention(save, tmp_path, options, columns, expected):
    (tmp_path / "t.star").write_text(SERIES)
    (path,) = tomoloop.pick("a", save("01_10.00Apx_denoised__a.mrc", ball(POINT)), "out", **options)
    assert path.name == "01_10.00Apx_denoised__a_coords.star"
    (row,) = starfile.read(path, parse_as_string=["rlnTomoName"]).to_dict("records")
    assert tuple(row[columns.format(axis)] for axis in "ZYX") == expected
    assert (row["rlnTomoName"] == "01") if options else (row["rlnMicrographName"] == "01.tomostar")


@pytest.mark.parametrize("kind", ["warp", "relion4", "relion5", "imod"])
@pytest.mark.parametrize("radius", [6, -1])
def test_points_and_no_points_come_back_from_each_format(save, kind, radius):
    source = save("TS_1__a.mrc", ball(POINT, radius))
    (path,) = tomoloop.pick("a", source, "out", format=kind, tilt_apix=2)
    assert centres_for([tomoloop.read_volume(source)], [path])[0].tolist() == [list(POINT)] * (
        radius > 0
    )


def test_filaments_get_ids_and_angles(save):
    source = save(
        "TS_1__a.mrc", rod((5, 20, 30), (35, 50, 30)) | rod((20, 100, 20), (20, 100, 140))
    )
    table = starfile.read(*tomoloop.pick("a", source, "out", filament=True, spacing=60, length=300))
    for _, rows in table.groupby("rlnHelicalTubeID"):
        tilt, psi = np.radians(rows[["rlnAngleTilt", "rlnAnglePsi"]].to_numpy()[:-1].T)
        steps = np.diff(rows[[f"rlnCoordinate{axis}" for axis in "XYZ"]], axis=0) / 6
        np.testing.assert_allclose(
            steps.T,
            [-np.sin(tilt) * np.cos(psi), np.sin(tilt) * np.sin(psi), np.cos(tilt)],
            atol=0.05,
        )
        np.testing.assert_allclose(np.diff(rows["rlnHelicalTrackLengthAngst"]), 60, rtol=0.01)
    model = imodmodel.read(
        *tomoloop.pick("a", source, "out", filament=True, length=300, format="imod")
    )
    assert table["rlnHelicalTubeID"].nunique() == model["contour_id"].nunique() == 2


@pytest.mark.parametrize(
    "name",
    [
        "TS_01",
        "TS_01_10.00Apx",
        "TS_01_7.84Apx_n2n_v2",
        "rec_TS_01",
        "TS_01_bin4_rec_denoised",
        "TS_01_corrected",
    ],
)
def test_the_tilt_series_keeps_its_name(name):
    assert series_of(name, ExportSettings()).name == "TS_01"


def test_any_name_finds_its_series_among_known_ones(tmp_path):
    for name in ("TS_01", "TS_010"):
        (tmp_path / f"{name}.tomostar").touch()
    assert series_of("TS_01_my_filter", ExportSettings(tomograms=tmp_path)).name == "TS_01"


def test_refusals(save):
    source = save("TS_1__a.mrc", ball(POINT), None)
    tomoloop.pick("a", source, "out")
    for feature, options, message in [
        ("b", {}, "Choose from: a"),
        ("a", {"threshold": 0.4}, "already exists"),
        ("a", {"overwrite": True, "spacing": 100}, "--override-header-apix"),
        ("a", {"overwrite": True, "format": "relion4", "override_header_apix": 10}, "--tilt-apix"),
    ]:
        with pytest.raises(TomoloopError, match=message):
            tomoloop.pick(feature, source, "out", **options)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("margin", [0, 9])
def test_flat_particles_are_split_only_where_two_touch(depth, margin):
    y, x = np.indices((40, 60))
    centres = [(10, 10), (25, 30), (25, 39)]
    discs = np.any([np.hypot(y - a, x - b) < 4.7 for a, b in centres], axis=0)
    mask = np.pad(np.tile(discs, (depth, 1, 1)), ((margin, margin), (0, 0), (0, 0)))
    (path,) = tomoloop.pick("a", tomoloop.Volume(mask, 10, "TS__a"), "out")
    found = sorted(read_centres(path).pixels[:, 1:].round().tolist())
    np.testing.assert_allclose(found, centres, atol=1)
