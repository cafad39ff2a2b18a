"""Names for axes and legends, and the caption.

A figure's text is ASCII and mathtext, which every font can set. A caption is plain Unicode.
"""

import re
import textwrap
from contextlib import suppress
from numbers import Real

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.mathtext import MathTextParser

_SETTINGS = {
    "step_size": ("step size", r"\alpha"),
    "step_size_times_L": ("step size", r"\alpha L"),
    "position": ("position", "i"),
    "component": ("component", "r"),
    "batch_size": ("batch size", "b"),
    "epochs": ("epochs", "K"),
    "n": ("components", "n"),
    "p": ("order", "p"),
    "distance": ("start's distance", r"\Vert x_0 - x^*\Vert"),
}
_VALUES = {
    "ordering": {
        "reshuffle": "reshuffled",
        "replacement": "with replacement",
        "shuffle_once": "shuffled once",
        "flip_flop": "flip-flop",
        "grab": "GraB",
    },
    "method": {"sgdo": "SGDo", "sgd": "with replacement", "svrg": "SVRG", "saga": "SAGA"},
    "output": {
        "last": "last iterate",
        "average": "mean of all iterates",
        "tail_average": "mean of the later iterates",
        "tail_epoch_starts": "mean of the later epoch starts",
    },
    "component": {"worst": "worst row"},
}
OBSERVED_G = "G is observed: it is the largest gradient norm met in the runs, and not proved"
_DOLLAR = re.compile(r"(?<!\\)\$")
# No space before the closing sign and no digit after it, so that "$5 to $10" is no formula.
_FORMULA = re.compile(r"(?<!\\)\$([^$]*[^$\s\\])\$(?!\d)")
_LEGEND_COLUMNS = 22  # characters; a legend wider than its axes would squeeze them
_UNICODE = {r"\alpha": "α", r"\kappa": "κ", r"\Vert": "‖", " - ": " − ", "^*": "*", "^2": "²"}
_UNICODE |= {"_0": "₀", "_1": "₁", "_2": "₂", "‖ x": "‖x", "α ": "α"}


def as_text(text: str) -> str:
    """A user's words, with dollar signs escaped unless they enclose formulas that can be set."""
    if mpl.rcParams["text.usetex"] or "$" not in text:
        return text
    if not _DOLLAR.search(_FORMULA.sub("", text)):
        with suppress(ValueError):
            MathTextParser("path").parse(text)
            return text
    return _DOLLAR.sub(r"\\$", text)


def legend_entry(text: str) -> str:
    """matplotlib leaves out of a legend what starts with an underscore."""
    return f" {text}" if text.startswith("_") else text


def axis_name(column: str) -> str:
    if column in _SETTINGS:
        return "{} ${}$".format(*_SETTINGS[column])
    return as_text(column.replace("_", " "))


def value_name(column: str, value: object, *, in_full: bool = False) -> str:
    if not isinstance(value, Real) or isinstance(value, bool):
        return _VALUES.get(column, {}).get(str(value)) or as_text(str(value))
    number = (
        f"{float(value):,.0f}"
        if value % 1 == 0 or 100 < float(value) < 1e7
        else f"{float(value):.3g}"
    )
    if in_full or column not in _SETTINGS:
        return f"{axis_name(column)} = {number}"
    return f"$W_{number}$" if column == "p" else f"${_SETTINGS[column][1]}$ = {number}"


def legend_name(settings: dict[str, object]) -> str:
    name = ", ".join(value_name(*pair) for pair in settings.items())
    return name if "$" in name else textwrap.fill(name, _LEGEND_COLUMNS, break_on_hyphens=False)


def plain(text: str) -> str:
    """The mathtext of these names, as Unicode."""

    def convert(formula: re.Match[str]) -> str:
        text = formula[1]
        for command, character in _UNICODE.items():
            text = text.replace(command, character)
        return text

    return _FORMULA.sub(convert, text).replace(r"\$", "$")


class _Note(Artist):
    """A sentence of the caption. As an artist it is cleared and copied along with its axes."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text
        self.set(visible=False, in_layout=False)


def note(ax: Axes, text: str) -> None:
    ax.add_artist(_Note(plain(text).replace("\n", " ").strip()))


def caption(ax: Axes) -> str:
    """What the plots on `ax` show: their settings, bands, exponents, and what they can't draw."""
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be an Axes, not {type(ax).__name__}")
    notes = (child.text for child in ax.get_children() if isinstance(child, _Note))
    return " ".join(dict.fromkeys(notes))
