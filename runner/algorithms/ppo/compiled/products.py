"""The product of two small matrices. BLAS would spend most of its time on packing them."""

from __future__ import annotations

from itertools import product as pairs
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from runner.algorithms.ppo.compiled.elementary import jit, use_widest_vectors

# A tile of the result stays in the CPU's registers. Its size changes no sum's order.
HAS_WIDE_REGISTERS = "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features())
TILE_ROWS, TILE_COLUMNS = 4, 64 if HAS_WIDE_REGISTERS else 16
LANES = 16
LARGEST_FACTOR = 2**15  # numbers; a larger one leaves the cache, and then repays its packing


@jit
def multiply(a: np.ndarray, b: np.ndarray, result: np.ndarray) -> None:
    """As `np.dot`. Only `a` may be a transposed view."""
    use_widest_vectors()
    if b.shape[1] % TILE_COLUMNS or not 0 < b.size <= LARGEST_FACTOR:
        np.dot(a, b, result)
        return
    for column in range(0, b.shape[1], TILE_COLUMNS):
        for row in range(0, len(a), TILE_ROWS):
            _tile(a, b, result, row, column)


@intrinsic
def _tile(typing_context: Any, a: Any, b: Any, result: Any, row: Any, column: Any) -> Any:
    """Writes the tile that begins at that row and column. Numba itself has no vector types."""
    assert b.layout == result.layout == "C"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, index = ir.VectorType(ir.FloatType(), LANES), context.get_value_type(numba.intp)
        kinds, (*_, first_row, first_column) = signature.args[:3], arguments
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(kinds, arguments, strict=False)
        ]

        def address(which: int, i: Any, j: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], [i, j])

        def lanes(which: int, i: Any, part: int) -> Any:
            j = builder.add(first_column, index(part * LANES))
            return builder.bitcast(address(which, i, j), vector.as_pointer())

        height, depth = cgutils.unpack_tuple(builder, arrays[0].shape)
        last, parts = builder.sub(height, index(1)), range(TILE_COLUMNS // LANES)
        rows = [builder.add(first_row, index(n)) for n in range(TILE_ROWS)]
        # Past the matrix's end, the tile repeats the last row.
        rows = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in rows]
        places = list(pairs(range(TILE_ROWS), parts))
        sums = {place: cgutils.alloca_once_value(builder, vector(None)) for place in places}
        with cgutils.for_range(builder, depth) as loop:
            right = [builder.load(lanes(1, loop.index, part), align=4) for part in parts]
            left = [_spread(builder, builder.load(address(0, i, loop.index))) for i in rows]
            for (n, part), total in sums.items():
                term = builder.fmul(left[n], right[part], flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for (n, part), total in sums.items():
            builder.store(builder.load(total), lanes(2, rows[n], part), align=4)

    return numba.void(a, b, result, numba.intp, numba.intp), generate


def _spread(builder: Any, number: Any) -> Any:
    """A vector with that number in every lane."""
    zeros = ir.VectorType(ir.IntType(32), LANES)(None)
    first = builder.insert_element(
        ir.VectorType(number.type, LANES)(None), number, ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, zeros)
