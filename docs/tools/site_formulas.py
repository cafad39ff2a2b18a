"""Typeset formulas as SVG while the site is built, so that a reader needs no network or font."""

from html import escape
from xml.etree import ElementTree

import ziamath
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

_SIZE = 17  # pixels, to match the text


def _svg(latex: str, inline: bool) -> str:
    formula = ziamath.Latex(latex, size=_SIZE, inline=inline, color="currentColor")
    picture = formula.svgxml()
    picture.set("style", f"vertical-align: {formula.getyofst():.1f}px")
    drawn = ElementTree.tostring(picture, encoding="unicode")
    return f'<span class="formula" role="img" aria-label="{escape(latex)}">{drawn}</span>'


def _in_a_line(writer: HTML5Translator, node: nodes.math) -> None:
    writer.body.append(_svg(node.astext(), inline=True))
    raise nodes.SkipNode


def _displayed(writer: HTML5Translator, node: nodes.math_block) -> None:
    """A blank line separates two formulas."""
    for latex in filter(None, node.astext().split("\n\n")):
        writer.body.append(f'<div class="displayed">{_svg(latex.strip(), inline=False)}</div>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    ziamath.config.precision = 2
    app.add_html_math_renderer("svg", (_in_a_line, None), (_displayed, None))
