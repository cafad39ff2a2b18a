"""Make each figure a link to itself, so that a phone can open it at its full size."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.osutil import relative_uri


def _link_figures(app: Sphinx, page: nodes.document, name: str) -> None:
    for image in list(page.findall(nodes.image)):
        if not isinstance(image.parent, nodes.reference):  # the gallery's lead to their studies
            _, file = app.env.images[image["uri"]]
            target = relative_uri(app.builder.get_target_uri(name), f"_images/{file}")
            image.replace_self(nodes.reference("", "", image.deepcopy(), refuri=target))


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", _link_figures)
