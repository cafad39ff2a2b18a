"""The exceptions that the library raises besides plain ValueError and TypeError."""


class NumericalError(ValueError, ArithmeticError):
    """The arguments lead to a computation whose result could not be trusted."""


class DivergenceError(NumericalError):
    """A run overflowed, or grew far beyond what stable steps allow."""


class ResolutionError(NumericalError):
    """The effect of a step is lost in float64 rounding."""


class NoMinimizerError(NumericalError):
    """The objective has no minimiser, or none was found to full precision."""


class TooLargeError(ValueError):
    """The request is past a stated limit on memory or work."""
