"""Charts for reports."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image


def _rendered(figure: Figure) -> Image.Image:
    figure.savefig(stream := io.BytesIO(), format="png", dpi=100)
    return Image.open(stream)


def histograms(panels: Mapping[str, Mapping[str, Sequence[float]]], across: int = 4) -> Image.Image:
    """A panel for each measure, in which the named sets of values lie over each other."""
    down = -(-len(panels) // across)
    figure = Figure((11, 2.1 * down), layout="constrained")
    for number, (title, sets) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(down, across, number, title=title, yticks=[])
        axes.locator_params(axis="x", nbins=4)
        bins = np.histogram_bin_edges(np.concatenate(list(sets.values())), 16).tolist()
        for name, values in sets.items():
            axes.hist(values, bins, density=len(values) > 0, alpha=0.55, label=name)
    figure.axes[0].legend(fontsize="small")
    return _rendered(figure)


def bars(panels: Mapping[str, Mapping[str, float]]) -> Image.Image:
    """A panel for each measure, with a bar for each name."""
    figure = Figure((11, 1.9 * len(panels)), layout="constrained")
    for number, (title, values) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(len(panels), 1, number, ylabel=title)
        axes.bar(list(values), list(values.values()))
        axes.margins(x=0.01)
        axes.grid(axis="y", alpha=0.3)
    return _rendered(figure)
