from .data.preparation import prepare as prepare
from .data.reading import read_data as read_data
from .data.reading import read_table as read_table
from .errors import DivergenceError as DivergenceError
from .errors import NoMinimizerError as NoMinimizerError
from .errors import NumericalError as NumericalError
from .errors import ResolutionError as ResolutionError
from .errors import TooLargeError as TooLargeError
from .measurements.bias import IterateBias as IterateBias
from .measurements.bias import iterate_bias as iterate_bias
from .measurements.convergence import Convergence as Convergence
from .measurements.convergence import convergence as convergence
from .measurements.distance import CouplingDistance as CouplingDistance
from .measurements.distance import coupling_distance as coupling_distance
from .measurements.distance import coupling_distances as coupling_distances
from .measurements.drift import Drift as Drift
from .measurements.drift import drift as drift
from .measurements.exact import exact_distance as exact_distance
from .measurements.intervals import fit_exponent as fit_exponent
from .measurements.mapping import CouplingMap as CouplingMap
from .measurements.mapping import coupling_map as coupling_map
from .measurements.offset import SettledOffset as SettledOffset
from .measurements.offset import settled_offset as settled_offset
from .measurements.shuffling_variance import ShufflingVariance as ShufflingVariance
from .measurements.shuffling_variance import (
    plug_in_shuffling_variance as plug_in_shuffling_variance,
)
from .measurements.shuffling_variance import shuffling_variance as shuffling_variance
from .measurements.variance import VarianceReduction as VarianceReduction
from .measurements.variance import variance_reduction as variance_reduction
from .measurements.variance_profiles import variance_along_run as variance_along_run
from .measurements.variance_profiles import variance_by_distance as variance_by_distance
from .parallel import thread_limit as thread_limit
from .problems.base import Problem as Problem
from .problems.custom import custom as custom
from .problems.instances import example as example
from .problems.linear import absolute as absolute
from .problems.linear import hinge as hinge
from .problems.linear import huber as huber
from .problems.linear import least_squares as least_squares
from .problems.linear import logistic as logistic
from .problems.quadratic import quadratic as quadratic
from .results import Estimate as Estimate
from .results import Result as Result
from .simulation.recording import Run as Run
from .simulation.recording import record as record
from .simulation.schedules import decreasing as decreasing
from .storage.saving import FileFormatError as FileFormatError
from .storage.saving import load as load
from .storage.saving import save as save
from .sweeps.executors import connect as connect
from .sweeps.sweep import FailedCellsWarning as FailedCellsWarning
from .sweeps.sweep import sweep as sweep
from .sweeps.sweep import sweep_results as sweep_results
from .sweeps.table import Cell as Cell
from .transport.solver import wasserstein as wasserstein

__version__: str
