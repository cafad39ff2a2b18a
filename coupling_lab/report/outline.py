"""The report's chapters, topics and figures, in order. Their fixed text is in outline.toml."""

import tomllib
from importlib import resources
from typing import TypedDict


class TopicText(TypedDict):
    key: str
    title: str
    definition: str
    figures: dict[str, str]  # each one's name and caption


class Chapter(TypedDict):
    title: str
    claim: str
    topics: list[TopicText]


_outline = tomllib.loads(
    (resources.files(__package__) / "templates/outline.toml").read_text("utf-8")
)
OPENING: TopicText = _outline["opening"]
CHAPTERS: list[Chapter] = _outline["chapters"]
_TOPICS = [OPENING, *(topic for chapter in CHAPTERS for topic in chapter["topics"])]
TITLES = {topic["key"]: topic["title"] for topic in _TOPICS}
FIGURES = [name for topic in _TOPICS for name in topic["figures"]]
