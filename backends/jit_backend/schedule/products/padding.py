"""Finds the taps of a convolution that read only zeros from its padding. On a 7x7 image they are 18% of the work."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tosa_core.ir import MatrixProduct
from tosa_jit_backend.target import BF16


class Padding(NamedTuple):
    """In pixels of the padded image, from whose corner the first window starts."""

    stride: int  # rows between the windows of two rows of the result
    rows: range  # that are real
    columns: range

    @staticmethod
    def of(product: MatrixProduct) -> Padding | None:
        left, weights, rank = product.left, product.right.buffer.data, len(product.row_axes) + 1
        border = left.buffer.border
        if border is None or any(border.value) or weights is None or product.batch_axes or weights.dtype == BF16:
            return None
        if left.offset or rank < 3 or len(left.shape) != rank + 2 or len(border.shape) < 3:
            return None
        (*_, height, width, channels), (*_, (top, bottom), (before, after), _) = border.shape, border.pads
        pitch, taps, outputs = width * channels, left.shape[rank], left.shape[rank - 3]
        stride, rest = divmod(left.strides[rank - 3], pitch)
        padding = Padding(stride, range(top, height - bottom), range(before, width - after))
        is_one_image = (outputs - 1) * stride + taps <= height
        are_images = is_one_image and not any(each % (height * pitch) for each in left.strides[: rank - 3])
        across = (left.shape[rank - 2] - 1) * left.strides[rank - 2] + left.shape[-1]
        are_rows = not rest and left.strides[rank:] == (pitch, 1) and left.strides[rank - 2] > 0 and across <= pitch
        if not (are_images and are_rows and stride > 0 and all(padding.real_taps(y, taps) for y in (0, outputs - 1))):
            return None
        if weights.dtype.kind == "f" and not np.isfinite(weights).all():  # zero times infinity is NaN
            return None
        return padding if left.strides[rank - 2] == channels else padding._replace(columns=range(width))

    def real_taps(self, row: int, taps: int) -> int:
        """How many rows of a window are real, for one row of the result."""
        return len(range(max(self.rows.start - row * self.stride, 0), min(self.rows.stop - row * self.stride, taps)))
