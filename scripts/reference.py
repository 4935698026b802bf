"""A mkdocs hook that writes the manual's reference from the code, each time it is built."""

import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from cyclopts import App
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import tomoloop
from tomoloop import api, events
from tomoloop.cli import app
from tomoloop.settings import Settings
from tomoloop.settings.text import as_text

BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, lines in {"commands": commands(), "settings": settings(), "python": python()}.items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n".join(lines)))
    return files


def commands() -> Iterator[str]:
    """Not `App.generate_docs`, which leaves out most of the flags that have no group."""
    yield "# Commands\n"
    for words, command in commands_of(app, "tomoloop"):
        yield f"## {words}\n\n{command.help.strip().splitlines()[0]}\n"
        groups: dict[str, list[str]] = {}
        arguments = command.assemble_argument_collection(
            default_parameter=app.default_parameter, parse_docstring=True
        )
        for argument in arguments:
            flags = [name for name in argument.names if name.startswith("-")]
            named = argument.field_info.name.upper()
            names = ", ".join(f"`{name}`" for name in flags or [named])
            meaning = " ".join((argument.parameter.help or "").split())
            group = argument.parameter.group[0].name if argument.parameter.group else ""
            group = "Argument" if group in ("", "Arguments", "Parameters") else group
            groups.setdefault(group, []).append(f"| {names} | {meaning} |")
        for group, rows in groups.items():
            yield from (f"| {group} | Meaning |\n|---|---|", *rows, "")


def commands_of(parent: App, words: str) -> Iterator[tuple[str, App]]:
    if parent.default_command:
        yield words, parent
    for name in parent:
        if not name.startswith("-"):
            yield from commands_of(parent[name], f"{words} {name}")


def settings() -> Iterator[str]:
    yield "# Settings\n"
    yield "A key is also a Python keyword and, with dashes, a flag. Shared keys are listed once.\n"
    public = (m for m in descendants(Settings) if m.__module__.startswith("tomoloop.settings"))
    for model in sorted(public, key=lambda model: model.__name__):
        yield f"## {model.__name__}\n\n{inspect.cleandoc(model.__doc__ or '')}\n"
        if bases := [base.__name__ for base in model.__mro__[1:] if Settings in base.__mro__[1:]]:
            yield f"Also takes the keys of {', '.join(map(link, bases))}.\n"
        if own := [name for name in inspect.get_annotations(model) if name in model.model_fields]:
            yield "| Key | Takes | Default | Meaning |\n|---|---|---|---|"
            schemas = model.model_json_schema()["properties"]
            for name in own:
                field = model.model_fields[name]
                default = "required" if field.is_required() else ""
                if not (default or field.default_factory or field.default is None):
                    default = f"`{as_text(field.default)}`"
                meaning = " ".join((field.description or "").split())
                yield f"| `{name}` | {takes(schemas[name])} | {default} | {meaning} |"
            yield ""


def descendants(model: type[Settings]) -> set[type[Settings]]:
    return {each for child in model.__subclasses__() for each in (child, *descendants(child))}


def link(model: str) -> str:
    return f"[{model}](settings.md#{model.lower()})"


def takes(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(takes(one) for one in schema["anyOf"] if one.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    kind = {"array": "list", "object": "table", "string": "text", None: "text"}
    name = schema.get("format") or kind.get(schema.get("type"), schema.get("type"))
    bounds = (f"{sign} {as_text(schema[key])}" for key, sign in BOUNDS.items() if key in schema)
    return ", ".join([name, *bounds])


def python() -> Iterator[str]:
    yield f"# Python API\n\n## tomoloop\n\n{inspect.getdoc(api)}\n"
    for name in tomoloop.__all__:
        yield from entry(tomoloop, name)
    for module in (tomoloop.nuclei, tomoloop.patches, tomoloop.neurons, events):
        yield f"## {module.__name__}\n\n{inspect.getdoc(module)}\n"
        for name, value in vars(module).items():
            if getattr(value, "__module__", None) == module.__name__ and callable(value):
                yield from entry(module, name)


def entry(module: ModuleType, name: str) -> Iterator[str]:
    value = getattr(module, name)
    yield f"### {module.__name__}.{name}\n"
    if value is not tomoloop.TomoloopError:
        plain = [
            p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()
        ]
        call = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(plain)))
        yield f"```python\n{name}{call}\n```\n"
    text = inspect.getdoc(value) or ""
    # A dataclass without a docstring is given its signature as one.
    if not text.startswith(f"{name}("):
        yield re.sub(r"`(\w+Settings)`", lambda match: link(match[1]), text) + "\n"
