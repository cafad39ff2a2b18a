"""The `coupling-lab` command. Nothing heavy loads until the options have been checked."""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from coupling_lab import __version__
from coupling_lab.data.options import PREPARE_KEYWORDS, READ_KEYWORDS, add_data_arguments

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130
_ANALYZE_KEYWORDS = (
    *("step_sizes", "position", "component", "batch_size", "drop_last"),
    *("replicas", "seed", "quick", "store", "scheduler"),
)
_FORMATS = "LIBSVM, CSV, TSV, Excel, .ods, Parquet, JSON, ARFF, .mat or .npz"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_MISUSED, f"coupling-lab: error: {message}\n")


def _checked(kind: type, wanted: str, is_valid: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if is_valid(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


def _integer(least: int) -> Callable[[str], float]:
    return _checked(int, f"an integer of at least {least}", lambda value: value >= least)


def _add_problem_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("problem").add_argument
    add(
        "--l2",
        type=_checked(float, "zero or a positive number", lambda value: 0 <= value < math.inf),
        help="the penalty (default: 1/25 of the rows' mean curvature; 0.01 for the example)",
    )
    add(
        "--radius",
        type=_checked(float, "a positive number or inf", lambda value: value > 0),
        help="project onto this ball (default: inf for a file, 10 for the example)",
    )
    add("--intercept", action="store_true", help="fit an intercept, which --l2 does not penalise")
    add("--balanced", action="store_true", help="weight the rows so that each class counts equally")


def _add_measurement_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("measurement").add_argument
    add(
        "--step-sizes",
        nargs="+",
        metavar="STEP",
        type=_checked(float, "a positive number", lambda value: 0 < value < math.inf),
        help="default: from 1e-4 or less up to 2/L",
    )
    add("--position", type=_integer(0), help="steps already taken (default: half an epoch)")
    add(
        "--component",
        type=_integer(0),
        help="the row to measure besides the worst, from 0 (default: the non-empty one whose "
        "gradient's distance from the mean is the median; 3 for the example)",
    )
    add("--batch-size", type=_integer(1), default=1, help="rows in a step (default: 1)")
    add("--drop-last", action="store_true", help="skip a short last batch, as a DataLoader can")
    add(
        "--replicas",
        type=_integer(32),
        help="at least 32, for a distance; the rest scale with it (default: up to 1024)",
    )
    add("--seed", type=_integer(0), default=0, help="default: 0")
    add("--quick", action="store_true", help="few replicas and short runs, to try things out")
    add("--store", metavar="DIR", help="keep finished measurements here, so that a rerun resumes")
    add("--scheduler", metavar="ADDRESS", help="measure on the Dask cluster at this address")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="coupling-lab", description="Measure SGD without replacement.")
    parser.add_argument("--version", action="version", version=f"coupling-lab {__version__}")
    purpose = "measure coupling, bias, variance reduction and rate, and write a report"
    commands = parser.add_subparsers(dest="command", required=True)
    analyze = commands.add_parser("analyze", help=purpose, description=f"{purpose.capitalize()}.")
    add = analyze.add_argument
    add("data", nargs="?", metavar="DATA", help=f"a {_FORMATS} file (default: the example)")
    add("--out", required=True, metavar="DIR", help="the folder for the report and its files")
    add_data_arguments(analyze)
    _add_problem_arguments(analyze)
    _add_measurement_arguments(analyze)
    args = parser.parse_args(argv)
    for keyword in (*READ_KEYWORDS, *PREPARE_KEYWORDS):
        if args.data is None and getattr(args, keyword) is not None:
            parser.error(f"--{keyword.replace('_', '-')} needs a DATA file")
    return args


def _analyze(args: argparse.Namespace) -> str:
    from coupling_lab.report.analysis import analyze
    from coupling_lab.report.folder import check_destination
    from coupling_lab.report.subject import load_subject

    check_destination(Path(args.out), args.data)  # before a large file is read
    keywords = {name: getattr(args, name) for name in _ANALYZE_KEYWORDS}
    return str(analyze(load_subject(args), args.out, progress=True, **keywords))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        args = parse_arguments(argv)
        summary = _analyze(args)
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        print("coupling-lab: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, OSError, ImportError, MemoryError) as error:
        cause = " ".join(str(error).splitlines()) or "out of memory"
        print(f"coupling-lab: error: {cause}", file=sys.stderr)
        return _FAILED
    # A redirected stream may have no Greek letters.
    encoding = sys.stdout.encoding or "utf-8"
    print(summary.encode(encoding, "replace").decode(encoding))
    return 0
