"""Splitting free text into words."""

from numpy import ndarray, uint64

from bigridge.kernels.jit import kernel

_FNV_BASIS, _FNV_PRIME = uint64(0xCBF29CE484222325), uint64(0x100000001B3)


@kernel
def split_words(
    text: ndarray,
    offsets: ndarray,
    letters: ndarray,
    packed: ndarray,
    ends: ndarray,
    hashes: ndarray,
    rows: ndarray,
) -> int:
    """Find the runs of two or more characters in cells of UTF-8, and return how many there are.

    `letters` has each byte's lower case, or 0 if it is in no word. The words are packed end to end,
    as in an Arrow array whose offsets are `ends`, and each gets its FNV-1a hash and its row.
    """
    count = filled = 0
    for row in range(offsets.size - 1):
        at, stop = offsets[row], offsets[row + 1]
        while at < stop:
            start, digest, characters = filled, _FNV_BASIS, 0
            while at < stop:
                letter = letters[text[uint64(at)]]
                if letter == 0:
                    break
                packed[uint64(filled)] = letter
                digest = (digest ^ uint64(letter)) * _FNV_PRIME
                characters += letter & 0xC0 != 0x80
                filled, at = filled + 1, at + 1
            at += 1
            if characters < 2:
                filled = start
            else:
                hashes[count], rows[count], ends[count + 1] = digest, row, filled
                count += 1
    return count
