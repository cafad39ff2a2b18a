"""The reference: a page for each part of the package, made from its public names' docstrings.

The docstrings are plain text, written for `help`. `as_rst` gives Sphinx their structure.
"""

import inspect
import re
import textwrap
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_origin

from sphinx.application import Sphinx

import coupling_lab as cl

# By the subpackage that defines a name. Any other name goes on the last page.
TITLES = {
    "measurements": "Measurements",
    "problems": "Problems",
    "data": "Data",
    "simulation": "Runs and step sizes",
    "optimizers": "Optimisers",
    "orderings": "Orderings",
    "watching": "Watching a run",
    "own_loop": "Your own loop",
    "sweeps": "Sweeps",
    "plots": "Plots, in cl.plots",
    "report": "The report",
    "storage": "Saving",
    "other": "Results, errors and helpers",
}
_KINDS = {"float": "a number", "DataFrame": "a pandas table", "Axes": "the axes"}
_KINDS |= {"Ordering": "an ordering", "SGD": "an optimiser", "Adam": "an optimiser"}
_KINDS |= {"Decreasing": "a step size", "Table": "a table", "Prepared": "the prepared data"}
_ARGUMENT = re.compile(r"(\w+(?:, \w+)*)(?:: +| {2,})(\S.*)", re.DOTALL)


def _entry(module: Any, name: str) -> str:
    if inspect.isclass(value := getattr(module, name)):
        members = ":members:\n   :exclude-members: __init__, __new__"
        return f".. autoclass:: {module.__name__}.{name}\n   {members}\n"
    return f".. auto{'function' if callable(value) else 'data'}:: {module.__name__}.{name}\n"


def reference_pages() -> dict[str, str]:
    entries: dict[str, list[str]] = {part: [] for part in TITLES}
    for name in sorted(set(cl.__all__) - {"plots"}, key=lambda name: (name[0].isupper(), name)):
        part = getattr(cl, name).__module__.split(".")[1]
        entries.get(part, entries["other"]).append(_entry(cl, name))
    plots = [_entry(cl.plots, name) for name in cl.plots.__all__ if name.islower()]
    entries["plots"] = [".. automodule:: coupling_lab.plots\n", *plots]
    return {
        part: "\n".join([title, "=" * len(title), "", *entries[part]])
        for part, title in TITLES.items()
    }


def _prose(text: str) -> str:
    """Backticks mark code, and no other sign has a meaning: x* and |a| stay as they are."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"([*|_\\])", r"\\\1", part) for part in parts[::2]]
    parts[1::2] = [f"\\ ``{part}``\\ " for part in parts[1::2]]
    return "".join(parts).removeprefix("\\ ").removesuffix("\\ ")


def _paragraph(text: str) -> str:
    if text.startswith(">>>"):
        return text
    body = textwrap.dedent(text.removeprefix("Args:\n"))
    arguments = [_ARGUMENT.fullmatch(entry) for entry in re.split(r"\n(?=\S)", body)]
    if all(arguments) and (text[0].islower() or len(arguments) > 1 or body != text):
        return "\n".join(f"- ``{each[1]}``: {_prose(each[2])}" for each in arguments if each)
    if text.startswith(" ") or re.search(r"\S {3,}\S", text):  # a formula, or a table
        return ".. code-block:: text\n\n" + textwrap.indent(body, "   ")
    return _prose(text)


def as_rst(docstring: str) -> str:
    return "\n\n".join(map(_paragraph, filter(None, docstring.strip("\n").split("\n\n"))))


def _returns(function: Any) -> str:
    """From the annotation: a class of the reference by its link, and any other in words."""
    kind = inspect.signature(function).return_annotation
    if is_list := get_origin(kind) is list:
        (kind,) = get_args(kind)
    for base in getattr(kind, "__mro__", []):
        is_public = getattr(cl, base.__name__, None) is base
        if (
            words := f":class:`~coupling_lab.{base.__name__}`"
            if is_public
            else _KINDS.get(base.__name__)
        ):
            return f"**Returns** {'a list of ' * is_list}{words}."
    return ""


def setup(app: Sphinx) -> None:
    def convert(app: Sphinx, kind: str, name: str, value: Any, _: Any, lines: list[str]) -> None:
        text = "\n".join(lines).rstrip()
        if kind == "class" and is_dataclass(value):
            names = [f"`{each.name}`" for each in fields(value) if not each.name.startswith("_")]
            text += f"\n\nIts fields are {', '.join(names)}." if text and names else ""
        text, prompt, example = text.partition(">>>")
        parts = (
            as_rst(text),
            _returns(value) if kind == "function" else "",
            as_rst(prompt + example),
        )
        lines[:] = [*"\n\n".join(filter(None, parts)).splitlines(), ""]

    app.connect("autodoc-process-docstring", convert)
