"""Log axes labelled in plain text.

Matplotlib's own labels are mathtext, whose parsing and extra fonts take most of a figure's time.
"""

import math

from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullLocator

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("12", "₁₂")


def distance_name(p: float) -> str:
    return f"W{p:.0f}".translate(_SUBSCRIPTS)


def power_of_ten(value: float, _position: object = None) -> str:
    if value == 0:
        return "0"
    mantissa, power = f"{value:.2e}".split("e")
    factor = "" if float(mantissa) == 1 else f"{float(mantissa):g}×"
    return f"{factor}10{str(int(power)).translate(_SUPERSCRIPTS)}"


def label_log_axis(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    decades = math.log10(high) - math.log10(low)
    is_plain = low > 1e-3 and high < 1e4
    has_room = decades < (2.2 if is_plain else 1.7)
    axis.set_major_locator(LogLocator(subs=(1.0, 2.0, 5.0) if has_room else (1.0,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}" if is_plain else power_of_ten)
