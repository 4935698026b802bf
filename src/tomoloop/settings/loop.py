"""What the training loop needs to know, whatever the task."""

from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from tomoloop.settings.base import Settings, flag
from tomoloop.settings.types import Devices, Location, Name, Seed, Share

DEFAULT_MINUTES = 5.0
PASSWORD_VARIABLE = "TOMOLOOP_SMTP_PASSWORD"

Schedule = Literal["hold", "cosine", "linear", "constant"]


class WatchSettings(Settings):
    """These do not affect what is learned, so a resumed run may change them."""

    section = "Watching"

    collapse_after: int = Field(default=8, ge=0, le=1_000_000)
    """Stop if the score stays at zero for this many epochs. 0 never does."""
    checkpoint_every: int = Field(default=10, ge=0, le=1_000_000)
    """Keep a copy of the weights every so many epochs, beside the best ones. 0 keeps none."""
    keep_checkpoints: int = Field(default=3, ge=1, le=1_000_000)
    """How many of those copies to keep, counting from the newest."""
    email: str | None = Field(default=None, pattern=r"^[^@\s,;<>]+@[^@\s,;<>]+$")
    """Send a report to this address when the run ends."""
    email_every: float | None = Field(default=None, gt=0)
    """Also report progress, at most once in this many minutes."""
    smtp_server: str | None = Field(default=None, pattern=r"^[\w.-]+(:\d{1,5})?$")
    """HOST or HOST:PORT. It must offer TLS. The default port is 587."""
    smtp_user: str | None = Field(default=None, pattern=r"^\S+$")
    """Who logs in, by default --email. The password is read from TOMOLOOP_SMTP_PASSWORD."""

    @model_validator(mode="after")
    def _a_server_to_send_through(self) -> Self:
        if self.email and not self.smtp_server:
            raise ValueError("--email needs an --smtp-server")
        if self.email_every and not self.email:
            raise ValueError("--email-every needs an --email")
        return self


class StartSettings(Settings):
    section = "Starting weights"

    weights: Location | None = None
    """Fine-tune this model instead of starting from random weights."""
    freeze: Literal["never", "always", "first"] = "never"
    """When the encoder, with its norms' statistics, is held fixed. first frees it once the loss
    flattens."""
    unfreeze_gain: Share = 0.01
    """The loss is flat if it gains less than this share from one window to the next."""
    unfreeze_window: int = Field(default=25, ge=1, le=1_000_000)
    """The epochs in such a window."""
    unfreeze_earliest: Share = 0.07
    """The share of the budget before which the encoder is not freed."""
    unfreeze_latest: float = Field(default=0.15, ge=0, lt=1)
    """The share of the budget at which it is freed in any case."""
    lr_unfrozen: float = Field(default=1e-4, gt=0, le=1)
    """The learning rate from then on. It is never above --lr-start."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.unfreeze_earliest > self.unfreeze_latest:
            raise ValueError("--unfreeze-earliest cannot be after --unfreeze-latest")
        of_two_phases = (n for n in StartSettings.model_fields if n not in ("weights", "freeze"))
        if self.freeze != "first" and (changed := self.changed(*of_two_phases)):
            raise ValueError(f"{flag(changed[0])} needs --freeze first")
        return self


class OptimiserSettings(Settings):
    section = "Optimiser"

    optimiser: Literal["auto", "muon", "adamw", "sgd"] = "auto"
    """auto is Muon for our networks, and AdamW for others and with --freeze first."""
    schedule: Schedule = "hold"
    """How the learning rate falls. hold keeps it for 40% of the budget, then falls linearly."""
    lr_start: float | None = Field(default=None, gt=0, le=1)
    """The learning rate after a brief warm-up. By default 0.01 for Muon, 0.001 for AdamW and 0.03
    for SGD, and 0.3 times that with --weights."""
    lr_end: Share = 0
    """The learning rate that it falls to as the budget ends."""


class LoopSettings(WatchSettings, StartSettings, OptimiserSettings):
    alternatives = frozenset({"minutes", "epochs"})
    movable: ClassVar[frozenset[str]] = frozenset()
    """Inputs, which may move, from a cluster's scratch disk for instance, before a run resumes."""
    command: ClassVar[str]

    title: Name
    """The model's name."""
    output: Location | None = None
    """The run folder. By default `./<title>/`."""
    minutes: float | None = Field(default=None, gt=0, le=100_000)
    """Train for this long. With neither this nor --epochs, for 5 minutes."""
    epochs: int | None = Field(default=None, ge=1, le=1_000_000)
    """Train for this many epochs."""
    steps_per_epoch: int = Field(default=100, ge=1, le=100_000)
    """Batches between two validations."""
    seed: Seed = 0
    """Seeds the first weights, the crops and their augmentation."""
    resume: bool = False
    """Go on with the interrupted run in the run folder, with its saved settings."""
    gpu: Devices = "auto"

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.minutes and self.epochs:
            raise ValueError("Give --epochs or --minutes, not both")
        return self

    @property
    def budget_minutes(self) -> float:
        return self.minutes or DEFAULT_MINUTES

    @property
    def folder(self) -> Path:
        return self.output or Path(self.title)
