"""The report's chapters, topics and figures, in order. Their fixed text is in outline.toml."""

import tomllib
from importlib import resources
from typing import Any

CHAPTERS: list[dict[str, Any]] = tomllib.loads(
    (resources.files(__package__) / "templates/outline.toml").read_text("utf-8")
)["chapters"]
TOPICS = [topic for chapter in CHAPTERS for topic in chapter["topics"]]
FIGURES = [name for topic in TOPICS for name in topic["figures"]]
