import re
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import fft, ndimage

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.cli import main
from tomoloop.events import Step, Written
from tomoloop.io.acquisition import Acquisition, acquisitions
from tomoloop.io.halves import find_halves
from tomoloop.io.project import edits
from tomoloop.io.project.folder import Project
from tomoloop.ops import optics
from tomoloop.settings.denoising import Microscope
from tomoloop.tasks.denoise import specimen
from tomoloop.tasks.denoise.crops import CropSampler, Recording
from tomoloop.tasks.denoise.project import find_wholes

BRIEF = {"title": "brief", "epochs": 1, "steps_per_epoch": 2, "batch_size": 2}


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def in_wedge(values):
    kz, _, kx = optics.frequencies(values.shape)
    return fft.irfftn(fft.rfftn(values) * ~optics.measured(kz, kx, (-60, 60)), values.shape)


def denoised(model, data=None, **options):
    (path,) = tomoloop.denoise(data, model, overwrite=True, **options)
    return np.array(tomoloop.read_volume(path).data)


@pytest.fixture(scope="module")
def n2n(seen, tmp_path_factory):
    output = tmp_path_factory.mktemp("runs") / "n2n"
    halves = (Volume(half, 10) for half in (seen.even, seen.odd))
    return tomoloop.train_denoiser(*halves, title="n2n", output=output, epochs=2, batch_size=4)


def test_noise2noise_beats_every_gaussian_filter(n2n, unseen):
    filters = (ndimage.gaussian_filter(unseen.tomogram, s) for s in (0.5, 0.7, 1, 1.5))
    best = max(correlation(one, unseen.clean) for one in filters)
    assert correlation(denoised(n2n.weights, unseen.tomogram), unseen.clean) > best + 0.02
    from_halves = denoised(n2n.weights, even=unseen.even, odd=unseen.odd)
    assert correlation(from_halves, unseen.clean) > best + 0.02
    bands = n2n.history[-1].validation
    assert bands["agreement_coarse"] > 0.5 > bands["agreement_finest"]


@pytest.mark.parametrize("method", ["ddw", "iso"])
def test_the_wedge_is_filled(method, seen, unseen, n2n):
    run = tomoloop.train_denoiser(
        seen.even, seen.odd, title="w", method=method, epochs=2, batch_size=4
    )
    found, plain = (in_wedge(denoised(one.weights, unseen.tomogram)) for one in (run, n2n))
    truth = in_wedge(unseen.complete)
    assert correlation(found, truth) > max(0.35, correlation(plain, truth) + 0.1)
    assert run.history[-1].validation["agreement_wedge"] > 0


def test_a_student_learns_from_teachers_on_any_intensity_scale(seen, unseen):
    for folder, gain, part in (("a", 1, np.s_[:, :56]), ("b", -300, np.s_[:, 56:])):
        for kind, values in (("raw", seen.tomogram), ("clean", gain * seen.clean)):
            tomoloop.write_volume(f"{folder}/{kind}/TS_1.mrc", Volume(values[part], 10))
    run = tomoloop.distill(
        ["a/raw", "b/raw"], ["a/clean", "b/clean"], title="s", epochs=2, batch_size=4
    )
    found = denoised(run.weights, unseen.tomogram)
    assert correlation(found, unseen.clean) > 0.85
    assert found.std() == pytest.approx(unseen.clean.std(), rel=0.25)


def test_training_on_unlike_voxel_sizes_is_pointed_out(seen, save, heard):
    for name, size in (("a", 10), ("b", 10), ("c", 20)):
        for half in ("even", "odd"):
            save(f"{half}/{name}.mrc", getattr(seen, half), size)
    tomoloop.train_denoiser("even", "odd", on_event=heard, **BRIEF)
    assert re.findall(r"(\w+) stays at its own (\d+)", heard.text) == [("c", "20")]


def test_the_result_keeps_the_grid_and_the_intensity_scale(n2n, unseen, save, heard):
    plain = denoised(n2n.weights, unseen.tomogram[:37, :75, :51])
    source = save("TS 1.mrc", unseen.tomogram[:37, :75, :51] * 250 + 9000, 13, origin=(1, 2, 3))
    (path,) = tomoloop.denoise(source, n2n.folder, "out", on_event=heard)
    result = tomoloop.read_volume(path)
    assert (path.name, result.voxel_size, result.origin) == ("TS 1.mrc", (13, 13, 13), (1, 2, 3))
    np.testing.assert_allclose((result.data - 9000) / 250, plain, atol=2e-3)
    assert "trained at 10 Å" in heard.text
    inverted = denoised(n2n.weights, -unseen.tomogram[:37, :75, :51], invert=True)
    np.testing.assert_allclose(inverted, -plain, atol=1e-3)


def test_tiles_and_batches_leave_no_seams(n2n, unseen):
    halves = {"even": unseen.even, "odd": unseen.odd, "tta": 2}
    tiled = denoised(n2n.weights, tile="24x40x56", batch=3, **halves)
    np.testing.assert_allclose(tiled, denoised(n2n.weights, **halves), atol=1e-4)


def test_iterating_denoises_the_result_again(n2n, unseen):
    once = denoised(n2n.weights, unseen.tomogram)
    twice = denoised(n2n.weights, unseen.tomogram, iter=2)
    np.testing.assert_allclose(twice, denoised(n2n.weights, once), atol=1e-4)
    assert np.abs(twice - once).max() > 0.1


def test_outputs_are_skipped_protected_and_never_stale(n2n, unseen, save, heard):
    files = [save(f"TS_1_{half}.mrc", getattr(unseen, half)) for half in ("even", "odd")]
    line = ["denoise", "--model", str(n2n.folder), "--even", str(files[0]), "--odd", str(files[1])]
    assert main([*line, "--output", "out"]) == 0
    tomoloop.denoise(None, n2n.folder, "out", even=files[1], odd=files[0], on_event=heard)
    assert heard.of(Written) == [Written("TS_1", (Path("out/TS_1.mrc"),), skipped=True)]
    assert main([*line, "--output", "out", "--tta", "2"]) == 1
    with pytest.raises(TomoloopError, match="both an input and an output"):
        tomoloop.denoise(files[0], n2n.folder, ".", overwrite=True)
    save("TS_1.mrc", unseen.tomogram)
    with pytest.raises(TomoloopError, match="the whole reconstruction"):
        tomoloop.denoise(None, n2n.folder, ".", even=files[0], odd=files[1], overwrite=True)


def test_halves_join_only_the_tomogram_that_they_show(seen, unseen, save, heard):
    project = Project.edit(Path("project"))
    own = tomoloop.read_volume(save("TS_1.mrc", seen.tomogram))
    project.update(edits.with_tomogram(project, project.document, own))

    def whole_of(name, one):
        halves = ([save(f"{name}_{half}.mrc", getattr(one, half))] for half in ("even", "odd"))
        return next(iter(heard.run(find_wholes(project, *halves))))

    assert whole_of("TS_1", seen) == own.path
    assert whole_of("TS_1_ko", unseen) == whole_of("TS_1_ko", unseen) != own.path
    with pytest.raises(TomoloopError, match="do not show the project's TS_1"):
        whole_of("TS_1", unseen)
    project.close()


def test_validation_crops_lie_in_the_specimen():
    inside = np.zeros((8, 16, 16), bool)
    inside[:, 6:12, 6:12] = True
    recording = Recording("a", None, [np.zeros((32, 256, 256))], inside)
    held_out = CropSampler([recording], (32, 32, 32), 1).hold_out(0.1, 0)
    assert len(held_out) == 7
    assert all(inside[region.coarsened(specimen.CELL).index].all() for _, region in held_out)


def test_models_of_the_other_task_are_refused(n2n, model, unseen):
    with pytest.raises(TomoloopError, match=r"is a segmentation model. Choose a denoiser"):
        tomoloop.denoise(unseen.tomogram, model)
    with pytest.raises(TomoloopError, match="is a denoiser"):
        tomoloop.predict(unseen.tomogram, n2n.folder)


def test_easymodes_general_denoiser_is_the_default_and_gives_its_output(hub, public_data):
    source = tomoloop.read_volume(public_data / "easymode" / "input_10A.mrc")
    theirs = tomoloop.read_volume(public_data / "easymode" / "n2n_direct_10A_tta1.mrc").data
    padded = np.pad(source.data, 16, "reflect").astype(float)
    ours = (denoised(None, source.path, batch=2) - padded.mean()) / padded.std()
    np.testing.assert_allclose(ours, theirs, atol=2e-3)
    assert "n2n_direct.h5" in hub.served


@pytest.mark.parametrize("method", ["n2n", "ddw"])
def test_a_single_map_is_sent_to_the_method_that_can_use_it(method, seen):
    with pytest.raises(TomoloopError, match=r"share their noise.*--method iso"):
        tomoloop.train_denoiser(data=seen.tomogram, method=method, **BRIEF)
    assert not Path("brief").exists()


def test_iso_trains_on_a_single_map_and_added_noise_reaches_its_input(seen):
    losses = [
        tomoloop.train_denoiser(
            data=seen.tomogram, method="iso", added_noise=noise, output=str(noise), **BRIEF
        ).history[0]
        for noise in (0, 4)
    ]
    assert losses[0].training != losses[1].training


def test_a_real_microtubule_gets_its_top_and_bottom_back(public_data):
    seen, unseen = sorted((public_data / "cryoet" / "microtubules").glob("*.tif"))
    run = tomoloop.train_denoiser(data=seen, method="iso", title="m", epochs=2, batch_size=8)
    raw, found = tomoloop.read_volume(unseen).data[...], denoised(run.weights, unseen)
    assert correlation(found, raw) > 0.4

    def roundness(values):
        section = values[:, 60:76].mean(1) - values.mean()
        return section[[*range(9, 13), *range(31, 35)], 43:50].mean() / section[19:25, 55:59].mean()

    assert roundness(found) > roundness(raw) + 0.15


def test_the_ctf_is_corrected():
    def image(seed):
        rng = np.random.default_rng(seed)
        truth = ndimage.gaussian_filter(rng.normal(size=(48, 48, 48)), 0.8)
        ctf = optics.ctf(optics.radius(truth.shape, 6), 50_000, Microscope())
        blurred = fft.irfftn(fft.rfftn(truth) * ctf, truth.shape)
        return truth, *(Volume(blurred + rng.normal(0, 0.02, truth.shape), 6) for _ in "eo")

    options = {"method": "iso", "tilt_range": "-90,90", "epochs": 1, "batch_size": 4}
    run = tomoloop.train_denoiser(*image(0)[1:], title="ctf", defocus=50_000, **options)
    truth, even, odd = image(1)
    found = denoised(run.weights, even=even, odd=odd)
    assert correlation(found, truth) > correlation(even.data + odd.data, truth) + 0.3
    np.testing.assert_allclose(
        denoised(run.weights, even=even, odd=odd, tile="24"), found, atol=1e-4
    )
    with pytest.raises(TomoloopError, match="4 µm is 40000"):
        tomoloop.train_denoiser(even, odd, title="x", defocus=4, **options)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda seen, unseen: seen.even * 2, "same noise"),
        (lambda seen, unseen: unseen.odd, "do not show the same specimen"),
        (lambda seen, unseen: -seen.odd, "opposite contrast"),
        (lambda seen, unseen: seen.odd[1:], "47x112x112"),
    ],
)
def test_halves_are_checked(other, message, seen, unseen):
    with pytest.raises(TomoloopError, match=message):
        tomoloop.train_denoiser(seen.even, other(seen, unseen), **BRIEF)


def test_halves_pair_by_name_in_any_order():
    even, odd = (
        [f"TS_{n}_{half}_Vol.mrc" for n in ns] for half, ns in (("EVN", (9, 90)), ("ODD", (90, 9)))
    )
    found = find_halves(even, odd)
    assert [(f.name, f.sources[1].name) for f in found] == [
        ("TS_9_Vol", odd[1]),
        ("TS_90_Vol", odd[0]),
    ]
    for evens, odds, message in (
        (even, odd[:1], "no odd half"),
        (even[:1], odd, "no even half"),
        (even, even, "in both"),
    ):
        with pytest.raises(TomoloopError, match=message):
            find_halves(evens, odds)


def test_tilts_come_from_files_and_tables_as_people_save_them(tmp_path):
    (tmp_path / "TS_1.tlt").write_bytes(b"\xef\xbb\xbf 54.0\r\n0\r\n-40,5\r\n\r\n")
    (tmp_path / "TS_10.tlt").write_text("-60 1\n60 99\n")
    names, common = [Path("TS_10_rec.mrc"), Path("TS_1_rec.mrc")], Acquisition(defocus=30_000)
    expected = [Acquisition(defocus=30_000, tilt_range=tilts) for tilts in ((-60, 60), (-40.5, 54))]
    assert acquisitions(names, common, None, [tmp_path]) == expected
    table = tmp_path / "t.csv"
    table.write_text(
        "Tomogram; Tilt_Min;TILT_MAX\r\nTS_1.mrc;-40,5;54\r\n;;\r\nTS_10;-60;60\r\n", "utf-8-sig"
    )
    assert acquisitions(names, common, table) == expected
    with pytest.raises(TomoloopError, match=r"TS_2.* has no row in"):
        acquisitions([Path("TS_2.mrc")], common, table)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (None, r"shows tilts from -3\d° to (59|6\d)°"),
        ("-60,36", "mirrored"),
        ("-60,60", "although its spectrum"),
    ],
)
def test_tilts_are_checked_against_the_spectrum(given, said, heard):
    one = tomoloop.simulate_tomogram((48, 96, 96), tilt_range=(-36, 60), snr=1)
    tomoloop.train_denoiser(
        one.even, one.odd, method="ddw", tilt_range=given, on_event=heard, **BRIEF
    )
    assert re.search(said, heard.text)


def test_crops_favour_the_specimen_and_share_out_evenly(rng):
    one = tomoloop.simulate_tomogram((128, 96, 96), snr=0.3)
    inside = specimen.detect(one.even / one.even.std())
    in_lamella = one.lamella[2::4, 8::16, 8::16]
    assert in_lamella[inside].mean() > 0.9
    assert (specimen.from_mask(Volume(one.lamella), Volume(one.even)) == in_lamella).all()
    first = Recording("a", "small", [one.even], inside)
    many = [replace(first, data_set="large", held_out=[]) for _ in range(5)]
    sampler = CropSampler([first, *many], (16, 32, 32), 0.85)
    held_out = sampler.hold_out(0.2, 0)
    draws = [sampler.draw(rng) for _ in range(600)]
    assert np.mean([recording is first for recording, _ in draws]) == pytest.approx(0.5, abs=0.06)
    assert np.mean([one.lamella[region.index].mean() for _, region in draws]) > 0.85
    assert held_out
    assert not any(a is b and (r & held).size for a, r in draws for b, held in held_out)


def test_a_stopped_run_resumes_exactly_from_its_saved_settings(seen, save):
    halves = [save(f"{half}/TS_1.mrc", getattr(seen, half)).parent for half in ("even", "odd")]
    options = BRIEF | {"method": "iso", "epochs": 2}
    whole, stop = tomoloop.train_denoiser(*halves, output="whole", **options), threading.Event()
    tomoloop.train_denoiser(
        *halves, stop=stop, on_event=lambda e: isinstance(e, Step) and stop.set(), **options
    )
    shutil.move("odd", "moved")
    with pytest.raises(TomoloopError, match=r"no longer at.*--odd"):
        tomoloop.train_denoiser(title="brief", resume=True)
    resumed = tomoloop.train_denoiser(title="brief", resume=True, odd="moved")
    assert resumed.history[-1].validation == whole.history[-1].validation
