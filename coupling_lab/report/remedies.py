"""What to change. Each topic gives its own remedies; that of the last batch needs no run."""

from collections.abc import Mapping

from coupling_lab.data.wording import counted
from coupling_lab.report.measurer import Measurer
from coupling_lab.report.topics import Section


def _last_batch(measurer: Measurer) -> list[str]:
    n, size, left = measurer.problem.n, measurer.settings.batch_size, measurer.rows_left_over
    if not left:
        return []
    keep = "Keep the last batch, and divide" if measurer.options.drop_last else "Divide"
    remedy = (
        f"{keep} each batch's summed loss by the full batch size, {size}, although the last batch "
        f"has only {left}. Then all rows count equally, and their gradients can cancel at x*."
    )
    if divisors := [each for each in range((size + 1) // 2, min(2 * size, n)) if n % each == 0]:
        nearest = min(divisors, key=lambda each: abs(each - size))
        remedy += f" A batch size of {nearest} would also do, since it divides the {n:,} rows."
    return [remedy]


def what_to_change(measurer: Measurer, sections: Mapping[str, Section]) -> list[str]:
    """A verdict, and then the remedies."""
    remedies = [each for section in sections.values() for each in section.remedies]
    remedies += _last_batch(measurer)
    if not remedies:
        return ["Nothing that was measured calls for a change."]
    return [f"The measurements suggest {counted(len(remedies), 'change')}.", *remedies]
