"""Sphinx's settings. build_site.py passes it the pages."""

from pygments.lexers.special import TextLexer
from sphinx.highlighting import lexers

import coupling_lab

project, release = "coupling_lab", coupling_lab.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_copybutton"]
extensions += ["site_figures", "site_formulas", "site_reference"]

myst_enable_extensions = ["attrs_block", "dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
smartquotes = False  # it would turn the quotes of "holds" into ones that Python does not take
lexers["output"] = TextLexer()

copybutton_selector = "div:not(.highlight-output) > div.highlight > pre"
copybutton_exclude = ".linenos, .gp, .go"  # a docstring's prompts and output

add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_class_signature = "separated"
autodoc_inherit_docstrings = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_math_renderer = "mathml"
html_static_path = ["site.css", "search.js", "../figures/stacked"]
html_css_files = ["site.css"]
html_js_files = ["search.js"]
html_show_copyright = html_copy_source = False
