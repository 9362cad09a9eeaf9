"""Genotypes at two bits each, four to a byte from its low end, with a row for each variant.

The codes 0, 2 and 3 stand for two copies of the first allele, one and none. 1 is a missing call.
"""

import numpy as np
from numpy import ndarray

from bigridge.kernels.jit import kernel

# For each byte: in four fields of 16 bits, how many of its genotypes have each code.
_TALLIES = sum(1 << 16 * (np.arange(256) >> shift & 3) for shift in (0, 2, 4, 6))
_BYTES_A_TALLY = 8000  # Then no field overflows.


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
