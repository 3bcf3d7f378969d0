"""A matrix product for AVX2 and AVX-512, from tiles that stay in registers. Each sum adds its terms in order.

BLAS first copies both factors into panels, which for a small network takes as long as multiplying them.
"""

import math
from collections.abc import Callable
from functools import cache, partial

from rlrun.kernels.compiled import inlined, step_kernel
from rlrun.learners.fused.vectors import copier_of, tile_of, transposer_of

Matrix = tuple[int, int, int]
"""An address, and the bytes to the next row and to the next column."""
Rows = tuple[int, int]
"""The first of some rows, and their end."""

AVX2_LANES, AVX512_LANES = 8, 16
PANEL_FLOATS = 176 * 64  # the larger of the two panels, with a last square for the transposer to overrun into


def panel_filler(lanes: int, strip_width: int) -> Callable[..., None]:
    """Makes a function that copies `terms` rows and `width` columns of `right`, from `strip` on, to a panel."""
    transpose = transposer_of(lanes, strip_width)
    copy = copier_of(lanes, strip_width)

    def fill(panel: int, strip: int, right: Matrix, terms: int, width: int) -> None:
        if right[2] == 4:
            for down in range(terms):
                copy(panel + 4 * down * strip_width, strip + down * right[1], width)
        else:
            for across in range(0, width, lanes):
                for down in range(0, terms, lanes):
                    source = strip + across * right[2] + down * 4
                    transpose(panel + 4 * (down * strip_width + across), source, right[2], width - across, terms - down)

    return inlined(fill)


@cache
def tiled_matmul(lanes: int, in_pairs: bool) -> Callable[..., None]:
    """Gives the kernel for vectors of this many floats, or with `in_pairs` of this many pairs of bfloat16.

    AVX-512 has 32 registers, and masks that cost nothing. AVX2 has 16, and a masked store is slow on AMD's processors,
    so there the main tiles take only whole strips.
    """
    has_cheap_masks = lanes == AVX512_LANES
    tile = partial(tile_of, lanes, in_pairs=in_pairs)
    # A strip is the columns of the right factor that are worked on together. Its terms fit the first-level cache.
    if has_cheap_masks:
        strip_width, most_terms = 64, 160
        main_tile, spare_tile = tile(6, 4), tile(8, 2)
    else:
        strip_width, most_terms = 16, 288
        main_tile, spare_tile = (tile(height, 2, is_masked=False) for height in (6, 4))
    narrow_tile, row_tile = tile(8, 1), tile(1, 4)
    fill_panel = panel_filler(lanes, strip_width)

    def matmul(
        panel: int, out: Matrix, left: Matrix, right: Matrix, own: Rows, inner: int, columns: int, floor: float
    ) -> None:
        """Computes `out = maximum(left @ right, floor)` in the rows of `own`. Those of `out` must be contiguous.

        `panel` is the address of `PANEL_FLOATS` floats of scratch space.
        """
        first, end = own
        rows = end - first
        widest = 4 * lanes if rows <= 2 and right[2] == 4 else strip_width
        column = 0
        while column < columns and rows > 0:
            term = 0
            width = widest if column + widest < columns else columns - column
            if not has_cheap_masks and rows > 2 and lanes < width < strip_width:
                width = lanes
            while term < inner:
                terms = inner - term if inner - term <= most_terms else most_terms - 32
                strip, step = right[0] + term * right[1] + column * right[2], right[1]
                # Rows that lie far apart would crowd the cache's sets.
                if right[2] != 4 or (rows > 24 and step > 384):
                    fill_panel(panel, strip, right, terms, width)
                    strip, step = panel, 4 * strip_width
                lowest = floor if term + terms == inner else -math.inf
                row = first
                while row < end:
                    rest = end - row
                    piece = (out[0] + row * out[1] + column * 4, out[1])
                    factor = (left[0] + row * left[1] + term * left[2], left[1], left[2])
                    shape = (rest, terms, width)
                    if rest <= 2:
                        row += row_tile(piece, factor, (strip, step), shape, term > 0, lowest)
                    elif width <= lanes:
                        row += narrow_tile(piece, factor, (strip, step), shape, term > 0, lowest)
                    elif width <= 2 * lanes if has_cheap_masks else (rest <= 4) | (rest == 7) | (rest == 8):
                        row += spare_tile(piece, factor, (strip, step), shape, term > 0, lowest)
                    else:
                        row += main_tile(piece, factor, (strip, step), shape, term > 0, lowest)
                term += terms
            column += width

    # The cache of kernels tells them apart by name.
    matmul.__name__ = matmul.__qualname__ = f"tiled_matmul_{lanes}{'_pairs' * in_pairs}"
    return step_kernel(matmul)
