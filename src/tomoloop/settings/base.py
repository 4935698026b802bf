"""The base of all settings models."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tomoloop.errors import TomoloopError


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def unwrapped(annotation: Any) -> Any:
    """`list[Path]` for `Annotated[list[Path], ...] | None`."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated or type(None) in arguments:
        return unwrapped(arguments[0])
    return annotation


def with_default(model: type[BaseModel], name: str, default: Any) -> Any:
    """To declare a field again, with its help but another default."""
    return Field(default=default, description=model.model_fields[name].description)


class Settings(BaseModel):
    """A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )
    alternatives: ClassVar[frozenset[str]] = frozenset()
    """Fields of which only one may be set, so that giving one replaces a saved other."""
    section: ClassVar[str] = "General"
    """The heading, in forms and help, of the fields that a class declares itself."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], saved: Mapping[str, Any] | None = None) -> Self:
        """Validate `values` on top of any `saved` ones, and word a mistake for a user."""
        replaced = cls.alternatives if any(values.get(name) for name in cls.alternatives) else ()
        kept = {name: value for name, value in (saved or {}).items() if name not in replaced}
        try:
            return cls.model_validate({**kept, **values})
        except ValidationError as error:
            raise TomoloopError(" ".join(map(_describe, error.errors()))) from None

    @classmethod
    def section_of(cls, name: str) -> str:
        first = next(
            base for base in reversed(cls.__mro__) if name in getattr(base, "model_fields", ())
        )
        return str(vars(first).get("section", Settings.section))

    def changed(self, *names: str) -> list[str]:
        """Those of these fields that differ from their defaults."""
        fields = type(self).model_fields
        return [
            n for n in names if getattr(self, n) != fields[n].get_default(call_default_factory=True)
        ]

    def given(self) -> dict[str, Any]:
        """The values that somebody chose, without the defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}


def _describe(problem: Mapping[str, Any]) -> str:
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"{reason}."
    name = flag(str(problem["loc"][0]))
    if problem["type"] == "missing":
        return f"{name} is required."
    if problem["type"] == "extra_forbidden":
        return f"{name} is not a setting."
    return f"{name} {problem['input']!s:.80}: {reason[0].lower()}{reason[1:]}."
