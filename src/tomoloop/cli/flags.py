"""A command's flags, derived from its settings model."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from tomoloop.errors import TomoloopError
from tomoloop.settings import Settings
from tomoloop.settings.augmentation import Chance
from tomoloop.settings.base import flag, unwrapped
from tomoloop.settings.types import Location

METAVARS = {
    Path: "PATH",
    int: "N",
    float: "X",
    tuple: "ZxYxX",
    list: "...",
    dict: "...",
    Chance: "P[:MIN,MAX]",
}
PATHS = (Path, list[Location], list[Any])
BARE_PREVIEW = 30  # crops, as in easymode


def command(
    model: type[Settings], positional: str | None = None
) -> Callable[[Callable[[Any], int]], Callable[..., int]]:
    """Give a function of `model` a flag for each field, and `--config`.

    Flags arrive as text, so the model alone parses and checks them.
    """

    def decorate(function: Callable[[Any], int]) -> Callable[..., int]:
        def settings(*words: str, config: Path | None = None, **flags: Any) -> Settings:
            from tomoloop.io.documents import read_settings

            if "preview" in flags:
                flags["preview"] = flags["preview"][-1] if flags["preview"] else BARE_PREVIEW
            if positional and words:
                flags[positional] = list(words)
            saved = read_settings(config) if config else {}
            if (
                positional
                and model.model_fields[positional].is_required()
                and positional not in flags | saved
            ):
                raise TomoloopError(f"The {positional} is missing. It takes no flag: see --help.")
            return model.parse(flags, saved)

        @wraps(function)
        def call(*words: str, **flags: Any) -> int:
            return function(settings(*words, **flags))

        fields = dict(sorted(model.model_fields.items(), key=lambda item: _rank(*item)))
        config_help = Parameter(
            help="A TOML file of these settings. Flags override it.", metavar="PATH"
        )
        parameters = [
            *([_words(positional, fields.pop(positional))] if positional else []),
            *(_flag(name, field, model.section_of(name)) for name, field in fields.items()),
            _keyword("config", Annotated[Path | None, config_help], None),
        ]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.settings = settings  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del call.__wrapped__
        return call

    return decorate


def _rank(name: str, field: FieldInfo) -> int:
    """Inputs, then what is required, then the rest."""
    inputs = ("data", "prediction", "labels")
    return inputs.index(name) if name in inputs else 3 if field.is_required() else 4


def _flag(name: str, field: FieldInfo, section: str) -> inspect.Parameter:
    annotation = unwrapped(field.annotation)
    kind = get_origin(annotation) or annotation
    text = " ".join((field.description or "").split())
    group = None if section == Settings.section else _group(section)
    if kind is bool:
        switch = Parameter(
            help=text,
            group=group,
            negative=flag(f"no_{name}") if field.default else (),
            show_default=False,
        )
        return _keyword(name, Annotated[bool, switch], field.default)
    if kind is Literal:
        text += f" One of {', '.join(get_args(annotation))}."
    if field.is_required():
        text += " **Required.**"
    elif field.default_factory is None and field.default is not None:
        text += f" Default: {field.default}."
    several = kind in (list, dict) or name == "preview"
    option = Parameter(
        help=text,
        group=group,
        consume_multiple=several,
        metavar=METAVARS.get(kind, "TEXT"),
        json_list=False,
    )
    # The shell completes file names only for a Path.
    word: Any = Path if annotation in PATHS else str
    return _keyword(name, Annotated[list[word] | None if several else word | None, option], None)


@cache
def _group(section: str) -> Group:
    return Group.create_ordered(section)


def _words(name: str, field: FieldInfo) -> inspect.Parameter:
    annotation = Annotated[str, Parameter(help=field.description)]
    return inspect.Parameter(name, inspect.Parameter.VAR_POSITIONAL, annotation=annotation)


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )
