"""Four-wide float64 vectors for numba.

A row is too short for the loop vectoriser, whose set-up costs more than the arithmetic. Writing
the vectors out also fixes the order of every sum, so a replica's bits never depend on its lane.
The arithmetic takes scalars too, so that one formula serves every kernel. Offsets count elements
from the start of a C-contiguous array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# Callers do not pass the first argument of an intrinsic, which type checkers would demand.
intrinsic: Any = extending.intrinsic

WIDTH = 4
_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, WIDTH)


class Vector(Protocol):
    """For annotations: four floats, which exist only inside compiled code."""

    def __add__(self, other: "Vector | float") -> "Vector": ...
    def __sub__(self, other: "Vector | float") -> "Vector": ...
    def __mul__(self, other: "Vector | float") -> "Vector": ...
    def __rmul__(self, other: float) -> "Vector": ...
    def __truediv__(self, other: "Vector | float") -> "Vector": ...


Number = TypeVar("Number", float, Vector)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="coupling_lab.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType()


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def _call(builder: Any, name: str, returns: Any, args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _pick(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, WIDTH), lanes))


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, _INT(0))
    return _pick(builder, first, first, [0] * WIDTH)


def _lanewise(operands: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """The signature and code of an operation that gives a vector if any operand is one."""
    kinds = [kind if kind == _vector else types.float64 for kind in operands]
    wide = _vector in kinds

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *(_spread(builder, arg) if wide else arg for arg in args))

    return (_vector if wide else types.float64)(*kinds), emit


def _define_operator(symbol: Any, instruction: str) -> None:
    @type_callable(symbol)
    def typing(context: Any) -> Any:
        return lambda left, right: _vector if _vector in (left, right) else None

    for operands in ((_vector, _vector), (_vector, types.float64), (types.float64, _vector)):
        lower_builtin(symbol, *operands)(_lanewise(operands, getattr(ir.IRBuilder, instruction))[1])


for _name in ("add", "sub", "mul", "truediv"):
    _define_operator(getattr(operator, _name), "f" + _name[-3:])


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend."""

    def build(builder: Any, *args: Any) -> Any:
        suffix = "v4f64" if args[0].type == _VECTOR else "f64"
        return _call(builder, f"llvm.fmuladd.{suffix}", args[0].type, args)

    return _lanewise((left, right, addend), build)


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` where left < right, and `otherwise` elsewhere, NaN included."""

    def build(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanewise((left, right, then, otherwise), build)


@intrinsic
def into_exponent(_: Any, value: Any) -> Any:
    """Move the lowest bits of a float into the exponent field, which gives a power of two."""

    def build(builder: Any, value: Any) -> Any:
        bits = ir.VectorType(ir.IntType(64), WIDTH) if value.type == _VECTOR else ir.IntType(64)
        shifted = builder.shl(builder.bitcast(value, bits), ir.Constant(bits, 52))
        return builder.bitcast(shifted, value.type)

    return _lanewise((value,), build)


@intrinsic
def spread(_: Any, value: Any) -> Any:
    return _vector(types.float64), lambda context, builder, signature, args: _spread(builder, *args)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, _VECTOR), align=8)

    return _vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, _VECTOR), align=8)

    return types.void(array, types.intp, _vector), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), emit


@intrinsic
def transposed(_: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = args
        halves = [(0, 1, 4, 5), (2, 3, 6, 7)]
        pairs = [(_pick(builder, a, c, [*h]), _pick(builder, b, d, [*h])) for h in halves]
        columns = [
            _pick(builder, *pair, [k, k + 4, k + 2, k + 6]) for pair in pairs for k in (0, 1)
        ]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(_vector, WIDTH)(*[_vector] * WIDTH), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.extract_element(args[0], _INT(lane)) for lane in range(WIDTH))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_vector), emit
