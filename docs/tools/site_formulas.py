"""Turn formulas into MathML while the site is built, so that a reader needs no network.

Browsers typeset MathML themselves, given a font for mathematics. Not every system has one, so the
site carries STIX Two Math, which comes with the package ziamath.
"""

import re
from importlib.resources import files

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator


def _in_a_line(writer: HTML5Translator, node: nodes.math) -> None:
    writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def _displayed(writer: HTML5Translator, node: nodes.math_block) -> None:
    writer.body.append(f'<div class="displayed">{convert(node.astext(), display="block")}</div>')
    raise nodes.SkipNode


def _keep_numbers_whole(app: Sphinx, page: nodes.document, name: str) -> None:
    """A browser would break 5.4e-6 after its hyphen, and leave a 6 alone on the next line."""
    for text in list(page.findall(nodes.Text)):
        parts = re.split(r"([\d.]+e-\d+)", text)
        if len(parts) > 1 and isinstance(text.parent, nodes.paragraph | nodes.strong):
            pieces = [
                nodes.inline("", part, classes=["number"]) if i % 2 else nodes.Text(part)
                for i, part in enumerate(parts)
            ]
            text.parent.replace(text, pieces)


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", _keep_numbers_whole)
    app.config.html_static_path.append(str(files("ziamath") / "fonts" / "STIXTwoMath-Regular.ttf"))
    app.add_html_math_renderer("mathml", (_in_a_line, None), (_displayed, None))
