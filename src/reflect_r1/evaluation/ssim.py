"""Structural similarity (Wang and others, 2004), as it is defined and as T*'s scorer computes it.

Both use an 11 x 11 Gaussian window with sigma 1.5 and zero padding, and take the mean of the whole map. The standard
window slides over height and width. T*'s, given channels last, slides over width and colour.
"""

import numpy as np

_REACH, _STRIP = 5, 32
_WINDOW = np.exp(-(np.arange(-_REACH, _REACH + 1) ** 2) / (2 * 1.5**2))
# Row i weighs the neighbours of place i in a strip. As a matrix product, blurring is several times quicker.
_BAND = np.array([np.pad(_WINDOW / _WINDOW.sum(), (row, _STRIP - 1 - row)) for row in range(_STRIP)], np.float32)
_C1, _C2 = 0.01**2, 0.03**2
_IN_CACHE = 2**16  # values


def _blur(values: np.ndarray, axis: int) -> np.ndarray:
    blurred = np.empty_like(values)
    source, target, length = values.swapaxes(axis, -2), blurred.swapaxes(axis, -2), values.shape[axis]
    for start in range(0, length, _STRIP):
        stop = min(length, start + _STRIP)
        first, last = max(0, start - _REACH), min(length, stop + _REACH)
        band = _BAND[: stop - start, first - start + _REACH : last - start + _REACH]
        np.matmul(band, source[..., first:last, :], out=target[..., start:stop, :])
    return blurred


def _blurs(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of `(3, height, width)` values: with the standard window, and with T*'s."""
    along_width = _blur(picture, axis=2)
    return _blur(along_width, axis=1), _blur(along_width, axis=0)


class Picture:
    """Holds what does not depend on the other picture, since each is compared with several."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.values = np.ascontiguousarray(pixels.transpose(2, 0, 1)) / np.float32(255)
        self.means, self.squares = _blurs(self.values), _blurs(self.values**2)

    def similarity(self, other: Picture) -> list[float]:
        """The standard SSIM, then T*'s."""
        joints = _blurs(self.values * other.values)
        return list(map(_mean_ssim, self.means, other.means, self.squares, other.squares, joints, strict=True))


def _mean_ssim(*moments: np.ndarray) -> float:
    total, size = 0.0, moments[0].size
    for start in range(0, size, _IN_CACHE):
        x, y, xx, yy, xy = (moment.reshape(-1)[start : start + _IN_CACHE] for moment in moments)
        product, squares = x * y, x * x + y * y
        above = (2 * product + _C1) * (2 * (xy - product) + _C2)
        total += float((above / ((squares + _C1) * (xx + yy - squares + _C2))).sum())
    return total / size
