import numpy as np
import pytest
import torch
from scipy import ndimage

from tomoloop import TomoloopError
from tomoloop.ops import optics
from tomoloop.ops.augment import Dice, augment
from tomoloop.settings.augmentation import Chance, VolumeAugmentSettings

KINDS = [n for n, f in VolumeAugmentSettings.model_fields.items() if f.annotation is Chance]


def only(images, seed=0, labels=None, **chosen):
    settings = VolumeAugmentSettings.parse(dict.fromkeys(KINDS, "off") | chosen)
    labels = (images[:, :1] > 0).byte() if labels is None else labels
    dice = Dice(settings, np.random.default_rng(seed).spawn(len(images)))
    return augment(images.clone(), labels, settings, dice)


@pytest.fixture
def noise():
    torch.manual_seed(0)
    return torch.randn(1, 3, 24, 32, 32)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"aug_mixup", "aug_flavourmix"}))
def test_each_kind_has_a_switch_and_a_probability(kind):
    images = torch.randn(300, 3, 8, 8, 8)

    def changed(**chosen):
        # A tiny blur changes nothing.
        chosen[kind] = f"{chosen[kind]}:1,1" if kind == "aug_blur" else chosen[kind]
        return (only(images, **chosen)[0] != images).flatten(1).any(1).float().mean().item()

    assert changed(**{kind: "off:1"}) == changed(augment=False, **{kind: 1}) == 0
    assert changed(**{kind: 0.3}) == pytest.approx(0.3, abs=0.11)
    assert changed(aug_fraction=0.5, **{kind: 1}) == pytest.approx(0.5, abs=0.13)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"aug_flip_x": 1}, lambda x: x.flip(4)),
        ({"aug_flip_y": 1}, lambda x: x.flip(3)),
        ({"aug_flip_z": 1}, lambda x: x.flip(2)),
        ({"aug_flip": 1, "aug_flip_x": "on", "aug_flip_y": "on"}, lambda x: x.flip(3, 4)),
        ({"aug_rot_xy": "1:90,90"}, lambda x: x.rot90(-1, (3, 4))),
        ({"aug_contrast": "1:2,2"}, lambda x: 2 * x),
        ({"aug_brightness": "1:-3,-3"}, lambda x: x - 3),
        ({"aug_hue": "1:120,120"}, lambda x: x.roll(1, 1)),
        ({"aug_saturation": "1:0,0"}, lambda x: x.mean(1, keepdim=True).expand_as(x)),
        ({"aug_blur": "1:2,2"}, lambda x: torch.tensor(ndimage.gaussian_filter(x, 2, axes=(3, 4)))),
    ],
)
def test_known_answers(chosen, expected, noise):
    torch.testing.assert_close(only(noise, **chosen)[0], expected(noise), atol=1e-4, rtol=0)


def test_noise_has_the_size_asked_for_and_shot_noise_grows_with_the_signal():
    flat = torch.zeros(1, 1, 24, 32, 32)
    assert only(flat, aug_noise="1:2,2")[0].std() == pytest.approx(2, rel=0.03)
    assert only(flat, aug_poisson="1:0.5,0.5")[0].std() == pytest.approx(0.5, rel=0.03)
    assert only(flat + 12, aug_poisson="1:0.5,0.5")[0].std() == pytest.approx(1, rel=0.03)


def test_a_wider_wedge_is_empty(noise):
    kz, _, kx = optics.frequencies(noise.shape[2:])
    spectrum = torch.fft.rfftn(only(noise, aug_wedge="1:30,30")[0][0, 0]).abs().numpy()
    lost = np.broadcast_to(~optics.measured(kz, kx, (-31, 31)), spectrum.shape)
    assert spectrum[lost].max() < 1e-3 < spectrum[~lost].mean()


@pytest.mark.parametrize(
    ("chosen", "slopes"),
    [
        ({"aug_scale": "1:2,2"}, (0, 0, 0.5)),
        ({"aug_stretch": "1:2,2"}, (0, 0, 0.5)),
        ({"aug_shear": "1:45,45"}, (0, 1, 1)),
        ({"aug_rot_xz_yz": "1:30,30"}, (0.5, 0, 0.866)),
        ({"aug_scale": "1:2,2", "aug_shear": "1:45,45", "aug_rot_xy": "1:180,180"}, (0, 1, 0.5)),
    ],
)
def test_geometry_on_a_ramp_along_x(chosen, slopes):
    ramp = torch.arange(24.0).expand(1, 1, 24, 24, 24)
    middle = only(ramp, **chosen)[0][0, 0, 10:14, 10:14, 10:14]
    assert [abs(middle.diff(dim=axis).mean()) for axis in range(3)] == pytest.approx(
        slopes, abs=1e-3
    )


@pytest.mark.parametrize("depth", [1, 9])
def test_without_reflections_handedness_is_kept(depth):
    position = torch.tensor(np.indices((depth, 9, 9))).float().expand(64, -1, -1, -1, -1)
    turned = only(position, aug_rot90=1, aug_rot_xy=0.5, aug_flip=0, aug_flip_x=1)[0]
    axes, z = [2, 3, 4][depth == 1 :], depth // 2
    jacobian = torch.stack([turned.diff(dim=a)[:, depth == 1 :, z, 4, 4] for a in axes], 1)
    assert (torch.linalg.det(jacobian) > 0.9).all()
    assert len(jacobian.round().unique(dim=0)) >= 4


@pytest.mark.parametrize("text", ["2", "often", "0.5:9,99", "0.5:1", "0.5:1,1:1", "nan"])
def test_mistakes_name_the_flag(text):
    with pytest.raises(TomoloopError, match="--aug-scale"):
        VolumeAugmentSettings.parse({"aug_scale": text})
