"""Build the manual into site/ with Sphinx. Any warning, such as a broken link, fails the build.

    python3 run.py docs

The pages are plain Markdown, so that they read well in the repository. What only a site has is
added to a copy of them: the menu, the gallery, the studies' scripts and the reference.
"""

import re
import shutil
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from site_reference import reference_pages
from sphinx.cmd.build import build_main

TOOLS = Path(__file__).resolve().parent
ROOT = TOOLS.parents[1]


def toctree(pages: list[str], *options: str) -> str:
    return "\n".join(["", "```{toctree}", *options, *pages, "```", ""])


def with_menu(readme: str) -> str:
    """Each row of the README's table of pages becomes a part of the menu."""
    rows = re.findall(r"^\| \*\*(.+?)\*\* \|(.+)", readme, re.MULTILINE)
    for title, links in rows:
        pages = [f"{name} <{page}>" for name, page in re.findall(r"\[(.+?)\]\((.+?)\.md\)", links)]
        readme += toctree(pages, ":hidden:", f":caption: {title}")
    return readme


def with_gallery(studies: str) -> str:
    """Before the first study: each one's first figure, as a link to it."""
    opening, *sections = studies.split("\n## ")
    cards = []
    for section in sections:
        title = section.partition("\n")[0]
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        if figure := re.search(r"!\[.*?\]\(.+?\)", section):
            cards.append(f"- [{figure[0]} {title}](#{anchor})")
    return "\n## ".join(["\n".join([opening, "{.gallery}", *cards, ""]), *sections])


def with_wrapped_outputs(page: str) -> str:
    """On a narrow screen sentences wrap, but a table, whose lines are equally long, scrolls."""

    def marked(block: re.Match[str]) -> str:
        lengths = [len(line) for line in block[1].splitlines() if "  " in line]
        is_table = any(first == second for first, second in pairwise(lengths))
        return block[0] if is_table else "{.wrapped}\n" + block[0]

    return re.sub(r"```output\n(.*?)```", marked, page, flags=re.DOTALL)


def write_sources(folder: Path) -> None:
    def write(name: str, text: str) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")

    def read(name: str | Path) -> str:
        return (ROOT / name).read_text("utf-8")

    shutil.copytree(ROOT / "docs", folder / "docs", ignore=shutil.ignore_patterns(TOOLS.name))
    write("index.md", with_menu(read("README.md")))
    write("CHANGELOG.md", read("CHANGELOG.md"))
    write("docs/studies.md", with_gallery(read("docs/studies.md")))
    for script in (ROOT / "studies").glob("*.py"):  # links to a script then lead to its page
        name = f"studies/{script.name}"
        write(f"{name}.md", f"---\norphan: true\n---\n# {name}\n\n````python\n{read(name)}````\n")
    for page in [folder / "index.md", *(folder / "docs").glob("*.md")]:
        page.write_text(with_wrapped_outputs(page.read_text("utf-8")), "utf-8")
    pages = reference_pages()
    for name, text in pages.items():
        write(f"docs/reference/{name}.rst", text)
    contents = toctree([f"reference/{name}" for name in pages], ":maxdepth: 2")
    write("docs/reference.md", read("docs/reference.md") + contents)


def main() -> int:
    site = ROOT / "site"
    with tempfile.TemporaryDirectory() as folder:
        sources, built = Path(folder, "sources"), Path(folder, "built")
        write_sources(sources)
        options = ["-q", "-W", "--keep-going", "-c", TOOLS, "-d", Path(folder, "trees")]
        if status := build_main([*map(str, [*options, sources, built])]):
            return status
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(built, site)
    print(f"Open {site / 'index.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
