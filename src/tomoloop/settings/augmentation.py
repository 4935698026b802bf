"""Augmentation. Each kind has a switch, a probability and, mostly, a range."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from tomoloop.settings.base import Settings
from tomoloop.settings.types import Share


@dataclass(frozen=True)
class Chance:
    """As text: `0.2`, `0.2:0.9,1.1`, `on` or `off`. `off:0.2:0.9,1.1` remembers the numbers."""

    probability: float
    range: tuple[float, float] | None = None
    on: bool = True

    def __str__(self) -> str:
        limits = ":{:.15g},{:.15g}".format(*self.range) if self.range else ""
        switch = "" if self.on else "off:"
        return f"{switch}{self.probability:.15g}{limits}"

    @property
    def share(self) -> float:
        return self.probability if self.on else 0.0


def _parse(default: Chance, limits: tuple[float, float], value: Any) -> Chance:
    """What is left out keeps its default."""
    text = {"True": "on", "False": "off"}.get(str(value), str(value)).replace("−", "-")
    parts = [part.strip() for part in text.lower().split(":")]
    on = parts.pop(0) == "on" if parts[0] in ("on", "off") else True
    probability, span, *more = [*parts, "", ""]
    try:
        chance = replace(default, on=on, probability=float(probability or default.probability))
        if span:
            low, high = sorted(map(float, span.split(",")))
            chance = replace(chance, range=(low, high))
    except ValueError:
        raise ValueError(f"write it as off, or like {replace(default, on=True)}") from None
    if any(more) or not 0 <= chance.probability <= 1 or (span and not default.range):
        raise ValueError(f"write a probability from 0 to 1, like {replace(default, on=True)}")
    if chance.range and not limits[0] <= chance.range[0] <= chance.range[1] <= limits[1]:
        raise ValueError("its range must lie between {:g} and {:g}".format(*limits))
    return chance


def chance(
    probability: float,
    span: tuple[float, float] | None = None,
    limits: tuple[float, float] = (0, 0),
    on: bool = True,
) -> Any:
    default = Chance(probability, span, on)
    field: Any = Field(default=default)
    field.metadata += [PlainValidator(partial(_parse, default, limits)), PlainSerializer(str)]
    return field


class ReflectionSettings(Settings):
    section = "Augmentation"

    augment: bool = True
    """Augment the crops at all."""
    aug_fraction: Share = 1.0
    """Share of the crops that may be augmented."""
    aug_flip: Annotated[Share | None, BeforeValidator(lambda v: 0 if v == "off" else v)] = None
    """One probability for all three reflections. 0 keeps chirality."""
    aug_flip_x: Chance = chance(0.5)
    """Reflect along x."""
    aug_flip_y: Chance = chance(0.5)
    """Reflect along y."""
    aug_flip_z: Chance = chance(0.5)
    """Reflect along z."""

    @property
    def reflections(self) -> list[float]:
        """The probabilities along z, y and x."""
        own = (self.aug_flip_z, self.aug_flip_y, self.aug_flip_x)
        if self.aug_flip is None:
            return [one.share for one in own]
        return [self.aug_flip if one.on else 0.0 for one in own]


class AugmentSettings(ReflectionSettings):
    section = "Augmentation"

    aug_rot90: Chance = chance(1)
    """Right-angle turns about z and, in 3D, half turns about y."""
    aug_rot_xy: Chance = chance(0.25, (-22.5, 22.5), (-180, 180))
    """A free turn about z, in degrees."""
    aug_scale: Chance = chance(0.25, (0.9, 1.1), (0.25, 4))
    """Magnification."""
    aug_stretch: Chance = chance(0.25, (0.9, 1.1), (0.25, 4), on=False)
    """Magnification along each axis by itself."""
    aug_shear: Chance = chance(0.25, (-10, 10), (-60, 60), on=False)
    """Shear of x along y, in degrees."""
    aug_noise: Chance = chance(0.2, (0, 0.5), (0, 10))
    """Gaussian noise, in deviations of the image."""
    aug_poisson: Chance = chance(0.2, (0.1, 0.5), (0.01, 10), on=False)
    """Poisson noise: its size at the mean intensity, in deviations of the image."""
    aug_blur: Chance = chance(0.2, (-0.7, 1), (-5, 5))
    """Gaussian blur within slices: its sigma in voxels. A negative one sharpens."""
    aug_brightness: Chance = chance(1, (-0.3, 0.3), (-10, 10))
    """An offset, in deviations of the image."""
    aug_contrast: Chance = chance(1, (0.8, 1.25), (0.01, 100))
    """A factor."""
    aug_hue: Chance = chance(0.5, (-15, 15), (-180, 180))
    """For colour images: a turn of the hue, in degrees."""
    aug_saturation: Chance = chance(0.5, (0.7, 1.3), (0, 10))
    """For colour images: a factor."""


class VolumeAugmentSettings(AugmentSettings):
    section = "Augmentation"

    aug_rot_xz_yz: Chance = chance(0.25, (-15, 15), (-90, 90))
    """A tilt about y, in degrees. Thin crops are never tilted."""
    aug_wedge: Chance = chance(0.2, (40, 55), (10, 90), on=False)
    """A wider missing wedge: the highest tilt that is left, in degrees. It needs 8 slices."""
    aug_mixup: Chance = chance(0.2, (0, 0.2), (0, 0.5), on=False)
    """Blend in this share of a crop from an empty box."""
    aug_flavourmix: Chance = chance(0.67, (0, 1), (0, 1))
    """Blend in this share of another flavour."""
