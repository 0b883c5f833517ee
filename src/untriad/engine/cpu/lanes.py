"""Eight floats at a time, and raw pointers.

The compiler's own vectoriser starts to pay at about 32 elements, and array indexing checks for negative
indices. Rows here are often shorter than that, and indices are checked on their way in.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_PAIR = ir.VectorType(ir.DoubleType(), 2)
_INT = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"Lanes{count}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.count))


_lanes, _pair = _Lanes(LANES), _Lanes(2)


def _indices(values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(_INT, len(values)), values)


def _spread(builder: Any, value: Any, count: int = LANES) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, count), None), value, _INT(0))
    return builder.shuffle_vector(single, single, _indices([0] * count))


def _address(builder: Any, base: Any, offset: Any, vector: Any = _VECTOR) -> Any:
    return builder.bitcast(builder.gep(base, [offset], inbounds=True), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _code(body: Any) -> Any:
    """An intrinsic's generator, from a function of the builder and the arguments."""
    return lambda context, builder, signature, arguments: body(builder, *arguments)


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """The start of a contiguous array, to index as flat memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(signature.args[0])(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def opaque(typing: Any, index: Any) -> Any:
    """The same integer, hidden from the optimiser. On a loop's counter it stops unrolling, which slows short loops."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        call = builder.asm(kind, "", "=r,0", arguments, side_effect=False)
        call.attributes.add("readnone")
        call.attributes.add("nounwind")
        return call

    return types.int64(types.int64), generate


@intrinsic
def rarely(typing: Any) -> Any:
    """Keep the function that calls this out of the hot loop, whose registers it would crowd."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.discard("alwaysinline")
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("cold")

    return types.none(), generate


@intrinsic
def zeros(typing: Any) -> Any:
    """Negative zeros, since only those can be added for free."""
    return _lanes(), lambda *_: ir.Constant(_VECTOR, [-0.0] * LANES)


@intrinsic
def load(typing: Any, base: Any, offset: Any) -> Any:
    return _lanes(base, types.int64), _code(lambda b, *place: b.load(_address(b, *place), align=8))


@intrinsic
def load_pair(typing: Any, base: Any, offset: Any) -> Any:
    return _pair(base, types.int64), _code(lambda b, start, at: b.load(_address(b, start, at, _PAIR), align=8))


@intrinsic
def pair(typing: Any, first: Any, second: Any) -> Any:
    return _pair(types.float64, types.float64), _code(lambda b, x, y: b.insert_element(_spread(b, x, 2), y, _INT(1)))


@intrinsic
def lane(typing: Any, values: Any, index: Any) -> Any:
    return types.float64(values, types.int64), _code(ir.IRBuilder.extract_element)


@intrinsic
def folded_product(typing: Any, left: Any, right: Any) -> Any:
    """The two halves of a 128-bit product, combined by exclusive or."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, word = ir.IntType(128), arguments[0].type
        product = builder.mul(*(builder.zext(each, wide) for each in arguments))
        return builder.xor(builder.trunc(product, word), builder.trunc(builder.lshr(product, wide(64)), word))

    return types.uint64(types.uint64, types.uint64), generate


@intrinsic
def load_first(typing: Any, base: Any, offset: Any, count: Any) -> Any:
    """`count` floats, then zeros. Memory past them is not touched."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.icmp_signed("<", _indices(range(LANES)), _spread(builder, builder.trunc(arguments[2], _INT)))
        operands = [_address(builder, *arguments[:2]), _INT(8), mask, ir.Constant(_VECTOR, None)]
        return _call(builder, f"llvm.masked.load.v{LANES}f64.p0", _VECTOR, operands)

    return _lanes(base, types.int64, types.int64), generate


@intrinsic
def store(typing: Any, base: Any, offset: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(builder, arguments[0], arguments[1], arguments[2].type), align=8)

    return types.none(base, types.int64, values), generate


@intrinsic
def prefetch(typing: Any, base: Any, offset: Any) -> Any:
    """Start fetching memory that will soon be read. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(3), _INT(1)])

    return types.none(base, types.int64), generate


@intrinsic
def times(typing: Any, factor: Any, values: Any) -> Any:
    """`factor · values`, where the factor is a float or lanes."""
    return values(factor, values), _code(lambda b, x, y: b.fmul(_spread(b, x, values.count), y, flags=["contract"]))


@intrinsic
def plus(typing: Any, left: Any, right: Any) -> Any:
    return left(left, left), _code(lambda b, x, y: b.fadd(x, y, flags=["contract"]))


@intrinsic
def total(typing: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest = arguments[0]
        while (half := rest.type.count // 2) > 0:
            low, high = (builder.shuffle_vector(rest, rest, _indices(range(i, i + half))) for i in (0, half))
            rest = builder.fadd(low, high)
        return builder.extract_element(rest, _INT(0))

    return types.float64(values), generate
