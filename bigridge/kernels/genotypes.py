"""Genotypes at two bits each, four to a byte from its low end, with a row for each variant.

The codes 0, 2 and 3 stand for two copies of the first allele, one and none. 1 is a missing call.

Products need no decoding. A person's codes at four variants make a byte, so one addition to or from
a table of 256 rows does the work of four multiplications (Liberty and Zucker's mailman algorithm).
Tiles and `width` are as in `products`.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels import simd
from bigridge.kernels.jit import kernel

# For each byte: in four fields of 16 bits, how many of its genotypes have each code.
_TALLIES = (1 << 16 * (np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3)).sum(axis=1)
_BYTES_A_TALLY = 8000  # Then no field overflows.
# Tables that share a reading of the tile. Many people have the same byte, and with one table each
# addition would wait for the last.
_TABLES = 4
_STRIDE = 256 + 11  # so that the same byte of two tables does not compete for a place in the cache
TABLE_ROWS = _STRIDE * _TABLES


@kernel
def count_codes(packed: ndarray, width: int, out: ndarray) -> None:
    """out[j, code] += the people with that code. The bits that pad a row do not count."""
    whole = width // 4
    for j in range(len(packed)):
        for start in range(0, whole, _BYTES_A_TALLY):
            tally = 0
            for byte in packed[j, start : min(start + _BYTES_A_TALLY, whole)]:
                tally += _TALLIES[byte]
            for code in range(4):
                out[j, code] += tally >> 16 * code & 0xFFFF
        for k in range(width % 4):
            out[j, packed[j, whole] >> 2 * k & 3] += 1


@kernel
def decode(packed: ndarray, values: ndarray, out: ndarray) -> None:
    """out[j, i] = values[j, code], by a table of the 16 pairs of codes.

    A pair is moved as one complex number, which halves the loads and the stores.
    """
    pairs = np.empty(16, np.complex128)
    for j in range(len(packed)):
        for both in range(16):
            pairs[both] = complex(values[j, both & 3], values[j, both >> 2])
        row, target = packed[j], out[j].view(np.complex128)
        for b in range(row.size):
            target[2 * b] = pairs[row[b] & 15]
            target[2 * b + 1] = pairs[row[b] >> 4]


@kernel
def pick_people(packed: ndarray, positions: ndarray, out: ndarray) -> None:
    """Pack the genotypes at these positions into `out`, which is zero."""
    for j in range(len(packed)):
        row, target = packed[j], out[j]
        for i in range(positions.size):
            position = positions[i]
            target[i >> 2] |= (row[position >> 2] >> 2 * (position & 3) & 3) << 2 * (i & 3)


@kernel
def _bytes_by_person(packed: ndarray, first: int, out: ndarray) -> None:
    """Byte i of out[t] = person i's codes at variants first + 4t and the next three.

    Four bytes are a 4 × 4 matrix of codes, which two exchanges of bits transpose. The last variant
    stands in for any beyond it.
    """
    last = len(packed) - 1
    for t in range(_TABLES):
        j, words = first + 4 * t, out[t]
        a, b = packed[min(j, last)], packed[min(j + 1, last)]
        c, d = packed[min(j + 2, last)], packed[min(j + 3, last)]
        for i in range(words.size):
            word = uint32(a[i] | uint32(b[i]) << 8 | uint32(c[i]) << 16 | uint32(d[i]) << 24)
            moved = uint32((word ^ word >> 6) & 0x00CC00CC)
            word = uint32(word ^ moved ^ moved << 6)
            moved = uint32((word ^ word >> 12) & 0x0000F0F0)
            words[i] = word ^ moved ^ moved << 12


@kernel
def sum_by_code(
    packed: ndarray, tile: ndarray, tables: ndarray, out: ndarray, width: tuple
) -> None:
    """out[j, code] = the sum of the tile's rows over the people with that code at variant j."""
    words, zero = np.empty((_TABLES, packed.shape[1]), np.uint32), simd.zeros(width)
    codes = words.view(np.uint8)
    for first in range(0, len(packed), 4 * _TABLES):
        _bytes_by_person(packed, first, words)
        tables[:] = 0
        for i in range(uint64(len(tile))):
            row = simd.load(tile, i, zero)
            for t in range(_TABLES):
                place = _STRIDE * t + codes[t, i]
                simd.store(tables, place, simd.multiply_add(1, row, simd.load(tables, place, zero)))
        for k in range(min(4 * _TABLES, len(packed) - first)):
            step = 1 << 2 * (k & 3)  # between bytes that differ only in this variant's code
            a = b = c = d = zero
            for others in range(64):
                place = _STRIDE * (k >> 2) + 4 * others - 3 * (others & step - 1)
                a = simd.multiply_add(1, simd.load(tables, place, zero), a)
                b = simd.multiply_add(1, simd.load(tables, place + step, zero), b)
                c = simd.multiply_add(1, simd.load(tables, place + 2 * step, zero), c)
                d = simd.multiply_add(1, simd.load(tables, place + 3 * step, zero), d)
            for code, total in enumerate((a, b, c, d)):
                simd.store(out, 4 * (first + k) + code, total)


@kernel
def add_by_code(
    packed: ndarray, terms: ndarray, tables: ndarray, out: ndarray, width: tuple
) -> None:
    """out[i] += terms[j, code] for person i's code at each variant j."""
    words, zero = np.empty((_TABLES, packed.shape[1]), np.uint32), simd.zeros(width)
    codes = words.view(np.uint8)
    for first in range(0, len(packed), 4 * _TABLES):
        _bytes_by_person(packed, first, words)
        for k in range(4 * _TABLES):  # Each variant makes its table four times as long.
            start, step = _STRIDE * (k >> 2), 1 << 2 * (k & 3)
            if step == 1:
                simd.store(tables, start, zero)
            for code in range(3, -1, -1):
                is_there = first + k < len(packed)
                term = simd.load(terms, 4 * (first + k) + code, zero) if is_there else zero
                for place in range(start, start + step):
                    total = simd.multiply_add(1, term, simd.load(tables, place, zero))
                    simd.store(tables, place + code * step, total)
        for i in range(uint64(len(out))):
            total = simd.load(out, i, zero)
            for t in range(_TABLES):
                row = simd.load(tables, _STRIDE * t + codes[t, i], zero)
                total = simd.multiply_add(1, row, total)
            simd.store(out, i, total)
