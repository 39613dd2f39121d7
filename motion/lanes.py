"""Eight numbers in one vector register, for the compiled loops that LLVM would not vectorise by itself.

Lanes of float32 or int32 take `+ - *`, and those of float32 also `/ > <=` and `abs`. A scalar operand is converted to
the lanes' type, and integers wrap around. LLVM maps them to whatever the processor has.
Everything here exists only inside compiled functions. As for arrays, only NUMBA_BOUNDSCHECK=1 checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 8

intrinsic: Any = extending.intrinsic  # Its own annotation keeps the first parameter, which callers do not pass.


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


FLOATS, INTEGERS, MASK = Lanes(types.float32), Lanes(types.int32), Lanes(types.boolean)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Lanes) -> Any:
    vector = context.get_value_type(target)
    if not isinstance(source, Lanes):
        first = builder.insert_element(
            vector(None), context.cast(builder, value, source, target.dtype), ir.IntType(32)(0)
        )
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
    if source == target:
        return value
    if target == INTEGERS:
        return (builder.fptosi if source == FLOATS else builder.zext)(value, vector)
    return builder.sitofp(_convert(context, builder, value, source, INTEGERS), vector)


def _operation(
    function: Any, arity: int, emit: Callable[..., Any], result: Callable[[Lanes], Any] = lambda x: x
) -> None:
    """Teach numba `function` for lanes. `emit(builder, *vectors)` writes its instructions in place, with no call."""

    def kind_of(*operands: Any) -> Any:
        kinds = {operand for operand in operands if isinstance(operand, Lanes)}
        return FLOATS if FLOATS in kinds else next(iter(kinds), None)

    def typer(*operands: Any) -> Any:
        return kind_of(*operands) and result(kind_of(*operands))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = kind_of(*signature.args)
        return emit(
            builder, *(_convert(context, builder, *pair, kind) for pair in zip(values, signature.args, strict=True))
        )

    type_callable(function)(lambda _: (lambda a: typer(a)) if arity == 1 else (lambda a, b: typer(a, b)))
    for operands in [(Lanes,)] if arity == 1 else [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]:
        lower_builtin(function, *operands)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        if isinstance(a.type.element, ir.IntType):
            return getattr(builder, name)(a, b)
        # Without flags of its own it would get fastmath's, and reordered sums need more registers than there are.
        return getattr(builder, f"f{name}")(a, b, flags=("contract", "nsz"))

    return emit


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), values, fastmath=("reassoc",)
    )


for _name in ("add", "sub", "mul"):
    _operation(getattr(operator, _name), 2, _arithmetic(_name))
    _operation(getattr(operator, f"i{_name}"), 2, _arithmetic(_name))
_operation(operator.truediv, 2, _arithmetic("div"))
_operation(operator.gt, 2, _comparison(">"), lambda _: MASK)
_operation(operator.le, 2, _comparison("<="), lambda _: MASK)
_operation(abs, 1, lambda builder, a: _call(builder, "fabs", a.type, a))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, index_kinds = signature.args[:2]
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index_kinds, strict=True)
    index = [context.cast(builder, part, source, types.intp) for part, source in parts]
    pointer = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, values[0]), index
    )
    return builder.bitcast(pointer, context.get_value_type(Lanes(kind.dtype)).as_pointer())


def _checked_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Lanes may run on into the next row, but not out of the array."""
    kind, address = signature.args[0], _address(context, builder, signature, values)
    if kind.layout != "C":
        raise TypingError(f"Lanes need a C-contiguous array, got {kind}.")
    if context.enable_boundscheck:
        array = context.make_array(kind)(context, builder, values[0])
        offset = builder.sub(*(builder.ptrtoint(each, cgutils.intp_t) for each in (address, array.data)))
        first = builder.sdiv(offset, array.itemsize)
        for lane in (0, LANES - 1):
            cgutils.do_boundscheck(context, builder, builder.add(first, cgutils.intp_t(lane)), array.nitems)
    return address


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The eight values of an array from the tuple `index` on. A negative index does not wrap around."""
    return Lanes(array.dtype)(array, index), lambda *call: call[1].load(_checked_address(*call), align=1)


@intrinsic
def permute(_: Any, lanes: Any, sources: Any) -> Any:
    """Each lane takes the value of the lane that `sources` names."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = values[0]
        for lane in map(cgutils.int32_t, range(LANES)):
            value = builder.extract_element(values[0], builder.extract_element(values[1], lane))
            result = builder.insert_element(result, value, lane)
        return result

    return lanes(lanes, sources), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _convert(context, builder, values[2], lanes, Lanes(array.dtype))
        builder.store(vector, _checked_address(context, builder, signature, values), align=1)

    return types.void(array, index, lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring this place into the cache. It may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        arguments = [pointer, *map(cgutils.int32_t, (0, 2, 1))]  # for reading, into the second level, as data
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(array, index), emit


@intrinsic
def floats(_: Any, value: Any) -> Any:
    """Lanes of float32, from a scalar, other lanes or a mask."""
    return FLOATS(value), lambda context, builder, _, values: _convert(context, builder, values[0], value, FLOATS)


@intrinsic
def integers(_: Any, value: Any) -> Any:
    """Lanes of int32, rounded towards zero."""
    return INTEGERS(value), lambda context, builder, _, values: _convert(context, builder, values[0], value, INTEGERS)


@intrinsic
def lane_numbers(_: Any) -> Any:
    return FLOATS(), lambda context, *_: context.get_value_type(FLOATS)([float(lane) for lane in range(LANES)])


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *(_convert(context, builder, values[k], signature.args[k], FLOATS) for k in (1, 2))
        )

    return FLOATS(mask, chosen, otherwise), emit


@intrinsic
def root(_: Any, lanes: Any) -> Any:
    return FLOATS(lanes), lambda _, builder, __, values: _call(builder, "sqrt", values[0].type, values[0])


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(-0.0), values[0])

    return types.float32(lanes), emit


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """The first lane in which `mask` holds, or LANES."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)

    return types.intp(mask), emit


def _extreme(sign: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (_convert(context, builder, *pair, FLOATS) for pair in zip(values, signature.args, strict=True))
        return builder.select(builder.fcmp_ordered(sign, a, b, flags=("nsz",)), a, b)

    return intrinsic(lambda _, a, b: (FLOATS(a, b), emit))


minimum, maximum = _extreme("<"), _extreme(">")
