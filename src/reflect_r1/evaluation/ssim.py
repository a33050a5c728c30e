"""Structural similarity (Wang and others, 2004), as it is defined and as T*'s scorer computes it.

Both use an 11 x 11 Gaussian window with sigma 1.5 and zero padding, and take the mean of the whole map. The standard
window slides over height and width. T*'s, given channels last, slides over width and colour.
"""

import numpy as np
from scipy.ndimage import correlate1d

_WINDOW = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
_WINDOW /= _WINDOW.sum()
_ACROSS_COLOURS = correlate1d(np.eye(3), _WINDOW, axis=0, mode="constant").astype(np.float32)
_C1, _C2 = 0.01**2, 0.03**2


def _blurs(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of `(3, height, width)` values: with the standard window, and with T*'s."""
    along_width = correlate1d(picture, _WINDOW, axis=2, mode="constant")
    return correlate1d(along_width, _WINDOW, axis=1, mode="constant"), np.tensordot(_ACROSS_COLOURS, along_width, 1)


class Picture:
    """Holds what does not depend on the other picture, since each is compared with several."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.values = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32) / 255
        self.means = _blurs(self.values)
        self.variances = [it - mean**2 for it, mean in zip(_blurs(self.values**2), self.means, strict=True)]

    def similarity(self, other: "Picture") -> list[float]:
        """The standard SSIM, then T*'s."""
        scores = []
        for kind, joint in enumerate(_blurs(self.values * other.values)):
            own_mean, other_mean = self.means[kind], other.means[kind]
            product = own_mean * other_mean
            above = (2 * product + _C1) * (2 * (joint - product) + _C2)
            below = (own_mean**2 + other_mean**2 + _C1) * (self.variances[kind] + other.variances[kind] + _C2)
            scores.append(float(np.mean(above / below, dtype=np.float64)))
        return scores
