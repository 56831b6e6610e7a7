"""Which bites can exist."""

import numpy as np

from teeth_ops.anatomy.bite import Bite

OVERJET = (-5.0, 12.0)
OVERBITE = (-6.0, 8.0)
CROWDING = (0.0, 15.0)


def deepest_overbite(overjet: float) -> float:
    """Incisors thicken toward the gum, so they can overlap only as far as the overjet makes room for."""
    return float(np.interp(overjet, (-4, -2.5, -1, 0, 0.8, 2, 3.5, 5), (7, 5, 1.2, 0, 0.3, 3, 5.5, 8)))


def possible(bite: Bite, asked: Bite) -> Bite:
    """The nearest bite that can exist, changing only what is NaN in `asked`."""
    overjet, overbite, crowding = (
        float(np.clip(value, *ends)) for value, ends in zip(bite, (OVERJET, OVERBITE, CROWDING), strict=True)
    )
    if overbite > deepest_overbite(overjet):
        if np.isnan(asked.overbite):
            overbite = deepest_overbite(overjet)
        elif np.isnan(asked.overjet):
            roomy = [option for option in np.arange(*OVERJET, 0.1) if deepest_overbite(option) >= overbite]
            overjet = float(min(roomy, key=lambda option: abs(option - overjet)))
    return Bite(overjet, overbite, crowding)
