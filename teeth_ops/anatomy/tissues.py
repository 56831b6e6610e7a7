"""A scan's own scale of intensity, and the one that the networks work on."""

from typing import NamedTuple

import numpy as np

# On this scale air is near -1 and enamel near 1.
SOFT_LEVEL, DENTINE_LEVEL = -0.35, 0.35
LOWEST, HIGHEST = -1.6, 2.0


class Levels(NamedTuple):
    """The values of soft tissue and dentine in a scan. Unlike its maximum, they do not change with one filling."""

    soft: float
    dentine: float

    @classmethod
    def of(cls, image: np.ndarray, teeth: np.ndarray) -> "Levels":
        """From a region around the teeth, and their mask. Without teeth, cortical bone stands in for dentine."""
        rest = image[~teeth & (image > image.min())]  # The minimum is the padding outside the field of view.
        if not rest.size:
            rest = image
        dentine = np.percentile(image[teeth], 45) if teeth.sum() > 50 else np.percentile(rest, 98)
        return cls(float(np.percentile(rest, 45)), float(dentine))

    @property
    def gain(self) -> float:
        """The scan's units to one unit of the networks'."""
        return (self.dentine - self.soft) / (DENTINE_LEVEL - SOFT_LEVEL)

    def density(self, values: np.ndarray | float) -> np.ndarray:
        """The scan's values as 0 for soft tissue and 1 for dentine."""
        return (np.asarray(values, np.float32) - self.soft) / max(self.dentine - self.soft, 1e-9)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values.astype(np.float32) - self.soft) / self.gain + SOFT_LEVEL, LOWEST, HIGHEST)

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        return (values - SOFT_LEVEL) * self.gain + self.soft
