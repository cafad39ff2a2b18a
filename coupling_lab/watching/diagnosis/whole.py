"""All of a run's findings. Each move of the log is told once, by the finding that explains it."""

import pandas as pd

from coupling_lab.watching.diagnosis import ends, falls, swings
from coupling_lab.watching.diagnosis.findings import Finding
from coupling_lab.watching.diagnosis.log import Log, cuts
from coupling_lab.watching.diagnosis.overfitting import overfitting


def diagnose(
    looks: pd.DataFrame, steps: pd.DataFrame, held_out: pd.DataFrame, is_grouped: bool
) -> list[Finding]:
    log, every_cut = Log(steps), cuts(steps)
    at_ends, found = ends.moves_across_ends(looks, log), falls.falls(looks, log, every_cut)
    real = [each.move for each in found if each.F]
    of_ends = ends.finding(looks, log, steps["step"].max(), at_ends, real)
    is_told = of_ends.cause or of_ends.stands_out

    def is_new(fall: falls.Fall) -> bool:
        is_at_an_end = any(fall.move.overlaps(move) for move in at_ends)
        return bool(fall.F) or not (is_grouped or (is_told and is_at_an_end))

    findings = falls.findings(
        list(filter(is_new, found)), every_cut, steps["step_size"].notna().any()
    )
    findings += [of_ends, swings.grouping(looks, steps, is_grouped)]
    findings.append(swings.rise(looks, log, {each.cause for each in findings}))
    findings.append(overfitting(looks, held_out))
    is_calm = not any(each.cause or each.stands_out for each in findings)
    return [falls.overall(looks)] * is_calm + findings
