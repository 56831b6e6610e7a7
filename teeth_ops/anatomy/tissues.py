"""The label values used inside the package, and a scan's own scale of intensity.

Teeth are labelled with their FDI numbers. The other values are those of ToothFairy.
"""

from typing import NamedTuple

import numpy as np

MANDIBLE, MAXILLA, CANAL, RIGHT_CANAL, SINUS, RIGHT_SINUS, IMPLANT = 1, 2, 3, 4, 5, 6, 10
#: What an added tooth must stay out of, besides other teeth: canals, bridges, crowns and implants.
OBSTACLES = (3, 4, 8, 9, 10)
FIRST_TOOTH = 11

# On this scale air is near -1 and enamel near 1.
SOFT_LEVEL, DENTINE_LEVEL = -0.35, 0.35
LOWEST, HIGHEST = -1.6, 2.0


class Levels(NamedTuple):
    """The values of soft tissue and dentine in a scan. Unlike its maximum, they do not change with one filling."""

    soft: float
    dentine: float

    @classmethod
    def of(cls, image: np.ndarray, labels: np.ndarray) -> "Levels":
        """From a region around the teeth. Without teeth, cortical bone stands in for dentine."""
        teeth = labels >= FIRST_TOOTH
        rest = image[~teeth & (image > image.min())]  # The minimum is the padding outside the field of view.
        if not rest.size:
            rest = image
        dentine = np.percentile(image[teeth], 45) if teeth.sum() > 50 else np.percentile(rest, 98)
        return cls(float(np.percentile(rest, 45)), float(dentine))

    @property
    def gain(self) -> float:
        """The scan's units to one unit of the networks'."""
        return (self.dentine - self.soft) / (DENTINE_LEVEL - SOFT_LEVEL)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values.astype(np.float32) - self.soft) / self.gain + SOFT_LEVEL, LOWEST, HIGHEST)

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        return (values - SOFT_LEVEL) * self.gain + self.soft
