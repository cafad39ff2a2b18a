"""Run the manual's Python examples, and write what they print into the pages.

    python3 run.py examples [PAGE ...]

A page's examples run in order, share their names, and work in an empty folder. What one prints goes
into an `output` block below it. A PNG that they save replaces its namesake in docs/figures/examples
if the page shows that. An example below the line FRAGMENT needs something of the reader's, so a
test has to supply that.
"""

import io
import re
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAGMENT = "<!-- fragment -->"
_EXAMPLE = re.compile(
    rf"(?P<source>(?P<fragment>{FRAGMENT}\n)?```python\n(?P<code>.*?)```\n)"
    r"(?:\n```output\n(?P<output>.*?)```\n)?",
    re.DOTALL,
)
_NUMBER = re.compile(r"(-?\d+(?:\.\d*)?(?:e[-+]\d+)?)")
_TOLERANCE, _ROUNDING = 0.02, 1e-12  # as a share of a number; and a size that is as good as zero


@dataclass(frozen=True)
class Example:
    code: str
    output: str
    is_fragment: bool

    @classmethod
    def of(cls, match: re.Match[str]) -> "Example":
        return cls(match["code"], match["output"] or "", bool(match["fragment"]))

    def run(self, names: dict[str, Any]) -> str:
        """What it prints. It finds earlier examples' variables in `names`, and adds its own."""
        names.setdefault("__name__", __name__)
        with redirect_stdout(io.StringIO()) as printed:
            exec(self.code, names)
        return "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())


def examples(page: Path) -> list[Example]:
    return [Example.of(match) for match in _EXAMPLE.finditer(page.read_text("utf-8"))]


def _is_close(shown: str, printed: str) -> bool:
    is_count = shown.lstrip("-").isdigit()
    last_digit = 0.0 if is_count else 10.0 ** int(Decimal(shown).as_tuple().exponent)
    room = _TOLERANCE * abs(float(shown)) + last_digit + _ROUNDING
    return abs(float(shown) - float(printed)) <= room


def agrees(shown: str, printed: str) -> bool:
    """The same words, and nearly the same numbers: machines round differently."""
    first, second = _NUMBER.split(shown), _NUMBER.split(printed)
    words = [["".join(text.split()) for text in parts[::2]] for parts in (first, second)]
    return words[0] == words[1] and all(map(_is_close, first[1::2], second[1::2]))


def refresh(page: Path) -> None:
    names: dict[str, Any] = {}

    def with_output(match: re.Match[str]) -> str:
        example = Example.of(match)
        printed = "" if example.is_fragment else example.run(names)
        return match["source"] + (f"\n```output\n{printed}```\n" if printed else "")

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        text = _EXAMPLE.sub(with_output, page.read_text("utf-8"))
        for name in re.findall(r"figures/examples/([\w.]+)\)", text):
            shutil.copyfile(name, ROOT / "docs" / "figures" / "examples" / name)
    page.write_text(text, "utf-8")


def main(arguments: list[str]) -> int:
    import matplotlib as mpl

    mpl.use("agg")
    mpl.rcParams["savefig.dpi"] = 96
    status = 0
    for page in [Path(each).resolve() for each in arguments] or filter(examples, PAGES):
        try:
            refresh(page)
            print(f"{page.name}: written")
        except ModuleNotFoundError as error:
            print(f"{page.name}: left as it was, since it needs {error.name}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
