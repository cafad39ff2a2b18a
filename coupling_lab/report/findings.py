"""What a report found, as `analyze` returns it and the terminal shows it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from coupling_lab.report import prose
from coupling_lab.report.measurer import Measurer
from coupling_lab.report.remedies import what_to_change
from coupling_lab.report.topics import QUESTIONS, TERMS, TITLES, Check, Section
from coupling_lab.sampling.effort import HEAVY_TAIL
from coupling_lab.unmet import kinds

_OBSERVED_G = (
    "G is observed: it is the largest gradient norm met in each measurement's own runs. Where the "
    'hypotheses are met, "holds" then follows from the theorem, and is no finding. Where one is '
    'unmet, "inconclusive" takes its place.'
)


@dataclass(frozen=True)
class Answer:
    """`topic` is the key of the section that has the evidence, or "" if there is none."""

    question: str
    verdict: str
    paragraphs: tuple[str, ...] = ()
    topic: str = ""

    def __str__(self) -> str:
        return "\n".join([f"{self.question} {self.verdict}", *self.paragraphs])


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """`path` is the page, `opening` the text of its `answers`, and `left_out` the reason for each
    topic that it lacks. `to_frame()` gives its table of checks, and printing it a summary."""

    path: Path
    subject: str
    answers: tuple[Answer, ...]
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    left_out: Mapping[str, str]

    @property
    def opening(self) -> tuple[str, ...]:
        return tuple(map(str, self.answers))

    def to_frame(self) -> pd.DataFrame:
        """A distance has no `estimate`, and a check that compares nothing has no `verdict`."""
        rows = [
            {
                "check": check.quantity,
                "setting": check.setting,
                "estimate": check.measured.value,
                "lower": check.measured.lower,
                "upper": check.measured.upper,
                "prediction": check.predicted,
                "bound": check.bound,
                "verdict": check.verdict,
                "remarks": "; ".join(check.remarks),
            }
            for check in self.checks
        ]
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        left_out = [f"- {title}: left out. {reason}" for title, reason in self.left_out.items()]
        checks = "\n".join([*map(_line, self.checks), *left_out])
        paragraphs = [self.subject, TERMS, *self.opening, checks, *self.notes]
        return "\n\n".join([*paragraphs, f"Report: {self.path}"])


def _line(check: Check) -> str:
    parts = [prose.measured(check.measured)]
    for name, value in {"predicted": check.predicted, "bound": check.bound}.items():
        parts += [] if math.isnan(value) else [f"{name} {prose.number(value)}"]
    remarks = f" ({'; '.join(check.remarks)})" if check.remarks else ""
    verdict = f": {check.verdict}" if check.verdict else ""
    return f"- {check.quantity}, {check.setting}: {'; '.join(parts)}{verdict}{remarks}"


def _answer(key: str, sections: Mapping[str, Section], reasons: Mapping[str, str]) -> Answer:
    if key not in sections:
        return Answer(QUESTIONS[key], "It was not measured.", (prose.sentence(reasons[key]),))
    verdict, *paragraphs = sections[key].answer
    if key == "ladder" and "map" in sections:  # only the map can tell the rows apart
        paragraphs += sections["map"].answer
    return Answer(QUESTIONS[key], verdict, tuple(paragraphs), key)


def _notes(sections: Mapping[str, Section]) -> list[str]:
    """What a reader of the checks alone must still be told."""
    bounded = [s for s in sections.values() if any(not math.isnan(c.bound) for c in s.checks)]
    notes = [_OBSERVED_G] if any("observed" in s.texts("G_source") for s in bounded) else []
    if assumed := dict.fromkeys(w for s in sections.values() for w in s.assumed):
        notes.append(f"Assumed, as it can't be checked: {'; '.join(assumed)}.")
    if heavy := [TITLES[key] for key, s in sections.items() if HEAVY_TAIL.kind in kinds(s.unmet)]:
        notes.append(
            "At some settings a few rare runs carry the mean, so the sample gives no upper limit: "
            f"{'; '.join(heavy)}."
        )
    if failed := [TITLES[key] for key, section in sections.items() if section.texts("failure")]:
        notes.append(
            f"Some settings could not be measured, and are not counted: {'; '.join(failed)}."
        )
    return notes


def summarise(
    path: Path,
    measurer: Measurer,
    sections: Mapping[str, Section],
    reasons: Mapping[str, str],
) -> Report:
    subject, (verdict, *remedies) = measurer.subject, what_to_change(measurer, sections)
    answers = [_answer(key, sections, reasons) for key in QUESTIONS]
    return Report(
        path=path,
        subject=" ".join([f"{subject.problem!r}.", *subject.notices]),
        answers=(*answers, Answer("What should I change?", verdict, tuple(remedies))),
        checks=tuple(check for section in sections.values() for check in section.checks),
        notes=tuple(_notes(sections)),
        left_out={TITLES[key]: prose.sentence(reasons[key]) for key in TITLES if key in reasons},
    )
