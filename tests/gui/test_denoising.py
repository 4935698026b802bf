import numpy as np
import pytest


@pytest.fixture
def page(user, seen, save):
    user.add_halves(*(save(f"TS_1_{half}.mrc", getattr(seen, half)) for half in ("even", "odd")))
    user.finish()
    return user.page("Denoise")


def test_from_halves_to_a_flavour_to_paint_on(user, page, seen):
    scene, learn, review = user.workspace.scene, page.learn, page.review
    np.testing.assert_allclose(scene.layer("tomogram").data[20], seen.tomogram[20], atol=1e-5)
    learn.method.setCurrentIndex(1)
    learn.advanced.set_values({"epochs": 4, "batch_size": 4})
    user.press(learn.train)

    def likeness(index):
        shown = scene.layer("denoised").data[index]
        return np.corrcoef(shown.ravel(), seen.clean[index].ravel())[0, 1]

    right, left = np.s_[24, :, 60:], np.s_[24, :, :50]
    user.wait(lambda: scene.layer("denoised") is not None and likeness(right) > 0.85)
    assert user.workspace.denoising.running
    assert likeness(left) < 0.85
    user.screenshot("denoise_training")
    user.finish()
    assert "tilts from -6" in user.log or "tilts from -59" in user.log
    assert list(user.state.entry.flavours) == ["even", "odd", "ddw_1"]
    assert len(learn.plots[1].curves["validation"].getData()[0]) == 4

    page.setCurrentWidget(review)
    user.wait(lambda: user.workspace.comparison.assessment)
    found = user.workspace.comparison.assessment
    assert all(fsc[:12].min() > 0.6 and fsc[-1] < 0.3 for fsc in found.correlation.values())
    assert not np.allclose(found.correlation["raw"], found.correlation["denoised"])
    assert found.power["denoised"][-1] < found.power["raw"][-1] / 3
    user.screenshot("denoise_review")
    user.press("yz")
    assert user.viewer.dims.displayed == (0, 1)
    assert likeness(np.s_[:, 60:, 20]) > 0.8
    review.wipe.setValue(0)
    review.residual.setChecked(True)
    result = user.state.project.volume(user.state.entry, "ddw_1").data
    np.testing.assert_allclose(
        scene.layer("denoised").data[9], (seen.tomogram - result)[9], atol=1e-4
    )
    user.screenshot("denoise_residual")

    user.press("Paint on it")
    user.page("Annotate")
    assert user.viewer.dims.displayed == (1, 2)
    assert not scene.layer("denoised").visible
    np.testing.assert_array_equal(scene.layer("tomogram").data[9], result[9])


def test_a_general_denoiser_is_distilled_stopped_and_resumed(user, page, hub):
    page.setCurrentWidget(page.review)
    user.press("This tomogram")
    user.finish()
    page.setCurrentWidget(page.learn)
    user.settle()
    page.learn.method.setCurrentText("Distil the flavour n2n_direct")
    page.learn.advanced.set_values({"epochs": 2, "batch_size": 2})
    user.press(page.learn.train)
    user.wait(lambda: user.workspace.denoising.step)
    user.press(page.learn.stop)
    user.finish()
    user.press(page.learn.resume)
    user.finish()
    assert "distilled_1" in user.state.entry.flavours
