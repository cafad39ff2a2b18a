"""Figures on a phone: each opens at its full size, and a wide one has its panels stacked."""

from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.osutil import relative_uri

STACKED = Path(__file__).parents[1] / "figures" / "stacked"  # conf.py copies them into _static


def _html(text: str) -> nodes.raw:
    return nodes.raw("", text, format="html")


def _link_figures(app: Sphinx, page: nodes.document, name: str) -> None:
    here = app.builder.get_target_uri(name)
    for image in list(page.findall(nodes.image)):
        if isinstance(image.parent, nodes.reference):  # the gallery's lead to their studies
            continue
        shown: list[nodes.Node] = [image.deepcopy()]
        path = Path(image["uri"])
        if path.parent.name == "figures" and (STACKED / path.name).exists():
            narrow = relative_uri(here, f"_static/{path.name}")
            source = f'<source media="(max-width: 40em)" srcset="{narrow}">'
            shown = [_html(f"<picture>{source}"), *shown, _html("</picture>")]
        _, file = app.env.images[image["uri"]]
        target = relative_uri(here, f"_images/{file}")
        image.replace_self(nodes.reference("", "", *shown, refuri=target))


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", _link_figures)
