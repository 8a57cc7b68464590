"""A vector type for Numba, whose own vectoriser does not keep a tile of sums in registers.

An array holds float32, or bfloat16 as int16. An index leaves out the trailing zeros, and is not checked.
"""

import operator
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

PROCESSOR = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(name[1:] for name in PROCESSOR[2].split(",") if name[:1] == "+" and not config.DISABLE_JIT)
"""The instructions that compiled code may use."""
REGISTER = 16 if "avx512f" in FEATURES else 8
"""Floats in a register. Either kind of CPU has twice that many registers, and a tile of sums takes half of them."""
LANES, TILE, ROWS = 2 * REGISTER, REGISTER // 2, REGISTER // 4

_FLOAT, _INT16, _INT32 = ir.FloatType(), ir.IntType(16), ir.IntType(32)


class _BrainFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BRAIN_FLOATS = ir.VectorType(_BrainFloat(), 32)


class Vector(types.Type):
    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(f"Vector({size})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.size))


_ALL = Vector(LANES)
_PRODUCTS, _DOTS = types.UniTuple(_ALL, TILE), types.UniTuple(Vector(REGISTER), REGISTER)


class _Builder:
    """Emits instructions at the place of a call."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context, self.emit = context, builder

    def pointer(self, kind: Any, array: Any, kinds: Any, index: Any) -> Any:
        context, parts = self.context, cgutils.unpack_tuple(self.emit, index)
        parts = [context.cast(self.emit, part, of, types.intp) for part, of in zip(parts, kinds, strict=True)]
        parts += [cgutils.intp_t(0)] * (kind.ndim - len(parts))
        view = context.make_array(kind)(context, self.emit, array)
        return cgutils.get_item_pointer(context, self.emit, kind, view, parts)

    def pointers(self, kind: Any, array: Any, kinds: Any, index: Any, axis: int, count: int) -> list[Any]:
        """To that place, and to the next ones along an axis."""
        first, view = (
            self.pointer(kind, array, kinds, index),
            self.context.make_array(kind)(self.context, self.emit, array),
        )
        stride = self.emit.extract_value(view.strides, axis)
        return [cgutils.pointer_add(self.emit, first, self.emit.mul(stride, stride.type(n))) for n in range(count)]

    def read(self, pointer: Any, size: int = LANES) -> Any:
        return self.emit.load(
            self.emit.bitcast(pointer, ir.VectorType(pointer.type.pointee, size).as_pointer()), align=2
        )

    def write(self, pointer: Any, vector: Any) -> None:
        self.emit.store(vector, self.emit.bitcast(pointer, vector.type.as_pointer()), align=2)

    def pick(self, pair: Iterable[Any], lanes: Iterable[int]) -> Any:
        """Those lanes of the two vectors laid end to end."""
        chosen = list(lanes)
        return self.emit.shuffle_vector(*pair, ir.VectorType(_INT32, len(chosen))(chosen))

    def halves(self, vector: Any) -> list[Any]:
        half = vector.type.count // 2
        return [self.pick([vector] * 2, range(start, start + half)) for start in (0, half)]

    def spread(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, Vector):
            return value
        single = self.context.cast(self.emit, value, kind, types.float32)
        vector = self.emit.insert_element(ir.VectorType(_FLOAT, 1)(None), single, _INT32(0))
        return self.pick([vector] * 2, [0] * LANES)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.emit.call(cgutils.get_or_insert_function(self.emit.module, kind, name), args)

    def multiply_add(self, total: Any, left: Any, right: Any) -> Any:
        """Each lane of `total` gains one product of floats, or two of neighbouring bfloat16."""
        if left.type.element == _FLOAT:
            return self.call(f"llvm.fma.v{total.type.count}f32", total.type, left, right, total)
        operands = (self.emit.bitcast(operand, _BRAIN_FLOATS) for operand in (left, right))
        return self.call("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *operands)


def _typed(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return result(*kinds), lambda context, builder, _, args: emit(_Builder(context, builder), *args)


@intrinsic
def zero(_: Any) -> Any:
    return _typed(_ALL, (), lambda b: b.context.get_constant_null(_ALL))


@intrinsic
def no_products(_: Any) -> Any:
    return _typed(_PRODUCTS, (), lambda b: b.context.get_constant_null(_PRODUCTS))


@intrinsic
def no_dots(_: Any) -> Any:
    return _typed(_DOTS, (), lambda b: b.context.get_constant_null(_DOTS))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(b: _Builder, values: Any, at: Any) -> Any:
        vector = b.read(b.pointer(array, values, index, at))
        if array.dtype == types.float32:
            return vector
        wide = ir.VectorType(_INT32, LANES)
        return b.emit.bitcast(b.emit.shl(b.emit.zext(vector, wide), wide([16] * LANES)), ir.VectorType(_FLOAT, LANES))

    return _typed(_ALL, (array, index), emit)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(b: _Builder, values: Any, at: Any, new: Any) -> None:
        if array.dtype != types.float32:
            new = b.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", _BRAIN_FLOATS, *reversed(b.halves(new)))
        b.write(b.pointer(array, values, index, at), new)

    return _typed(types.none, (array, index, vector), emit)


@intrinsic
def put(_: Any, array: Any, index: Any, number: Any) -> Any:
    """Store one float32."""

    def emit(b: _Builder, values: Any, at: Any, new: Any) -> None:
        if array.dtype != types.float32:
            new = b.emit.bitcast(b.emit.fptrunc(new, _BRAIN_FLOATS.element), _INT16)
        b.emit.store(new, b.pointer(array, values, index, at))

    return _typed(types.none, (array, index, number), emit)


@intrinsic
def gate(_: Any, vector: Any, control: Any) -> Any:
    """Zero where `control` is not above zero. As in torch's ReLU, NaN passes."""

    def emit(b: _Builder, values: Any, by: Any) -> Any:
        return b.emit.select(b.emit.fcmp_ordered("<=", by, by.type(None)), values.type(None), values)

    return _typed(_ALL, (vector, control), emit)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(b: _Builder, values: Any) -> Any:
        while values.type.count > 1:
            values = b.emit.fadd(*b.halves(values))
        return b.emit.extract_element(values, _INT32(0))

    return _typed(types.float32, (vector,), emit)


@intrinsic
def add_products(_: Any, sums: Any, maps: Any, index: Any, weights: Any, weight_index: Any) -> Any:
    """Each of `TILE` sums gains two channels of `maps`, times two neighbouring weights from a row of its own."""

    def emit(b: _Builder, tile: Any, values: Any, at: Any, factors: Any, weight_at: Any) -> Any:
        tile = cgutils.unpack_tuple(b.emit, tile)
        channels = [b.read(pointer) for pointer in b.pointers(maps, values, index, at, 1, 2)]
        rows = b.pointers(weights, factors, weight_index, weight_at, 0, TILE)
        if maps.dtype == types.float32:
            for number, channel in enumerate(channels):
                for n, row in enumerate(rows):
                    weight = b.emit.load(b.emit.gep(row, [_INT32(number)]))
                    tile[n] = b.multiply_add(tile[n], channel, b.spread(types.float32, weight))
        else:
            mixed = b.halves(b.pick(channels, (lane + other for lane in range(LANES) for other in (0, LANES))))
            for n, row in enumerate(rows):
                pairs = b.pick([b.read(row, 2)] * 2, [0, 1] * REGISTER)
                halves = (b.multiply_add(*half, pairs) for half in zip(b.halves(tile[n]), mixed, strict=True))
                tile[n] = b.pick(halves, range(LANES))
        return cgutils.pack_array(b.emit, tile)

    return _typed(_PRODUCTS, (sums, maps, index, weights, weight_index), emit)


@intrinsic
def add_dots(_: Any, sums: Any, left: Any, left_index: Any, right: Any, right_index: Any) -> Any:
    """The sums gain the dot products of each of `ROWS` channels on the left with each of 4 on the right."""

    def emit(b: _Builder, tile: Any, lefts: Any, left_at: Any, rights: Any, right_at: Any) -> Any:
        tile = cgutils.unpack_tuple(b.emit, tile)
        sides = (
            b.pointers(left, lefts, left_index, left_at, 1, ROWS),
            b.pointers(right, rights, right_index, right_at, 1, 4),
        )
        size = REGISTER if left.dtype == types.float32 else LANES
        for start in range(0, LANES, size):
            registers = ([b.read(b.emit.gep(pointer, [_INT32(start)]), size) for pointer in side] for side in sides)
            tile = [b.multiply_add(old, *pair) for old, pair in zip(tile, product(*registers), strict=True)]
        return cgutils.pack_array(b.emit, tile)

    return _typed(_DOTS, (sums, left, left_index, right, right_index), emit)


@intrinsic
def add_totals(_: Any, array: Any, index: Any, vectors: Any) -> Any:
    """Add the total of each sum of `add_dots` to a float of its own."""

    def emit(b: _Builder, values: Any, at: Any, sums: Any) -> None:
        left = cgutils.unpack_tuple(b.emit, sums)
        while len(left) > 1:
            pairs = zip(left[::2], left[1::2], strict=True)
            left = [b.emit.fadd(*(b.pick(pair, range(odd, LANES, 2)) for odd in (0, 1))) for pair in pairs]
        pointer = b.pointer(array, values, index, at)
        b.write(pointer, b.emit.fadd(b.read(pointer, REGISTER), left[0]))

    return _typed(types.none, (array, index, vectors), emit)


def _arithmetic(operation: Callable[..., Any], instruction: str) -> None:
    """Between a vector and another, or a number."""

    @intrinsic
    def apply(_: Any, vector: Any, other: Any) -> Any:
        return _typed(_ALL, (vector, other), lambda b, x, y: getattr(b.emit, instruction)(x, b.spread(other, y)))

    @overload(operation, inline="always")
    def _(vector, other):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 - must match the lambda's signature
        return (lambda vector, other: apply(vector, other)) if vector == _ALL else None


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
