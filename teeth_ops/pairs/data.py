"""The cases that the pair generator trains on."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from monai.transforms import Compose

from teeth_ops.anatomy.dentition import Dentition, Pair
from teeth_ops.anatomy.treatment import untreated_signs
from teeth_ops.io.case_records import as_member
from teeth_ops.io.dentitions import find_cases
from teeth_ops.io.files import PathLike
from teeth_ops.io.splits import Member
from teeth_ops.pairs.generator import PairGenerator
from teeth_ops.pairs.model import PairModel
from teeth_ops.pairs.request import Request
from teeth_ops.training.cases import prepare_cases
from teeth_ops.training.data import SplitData


def states_of(pair: Pair) -> dict[str, Dentition]:
    """The states that a case has. A lone dentition counts as "post" unless it is clearly untreated."""
    states = {key: state for key, state in (("pre", pair.pre), ("post", pair.post)) if state and state.teeth}
    if list(states) == ["post"] and untreated_signs(states["post"]):
        return {"pre": states["post"]}
    return states


class PairData(SplitData):
    """The user's cases in `dataset_dir`, or without one, `default_cases` drawn from the shipped generator."""

    def find(self, dataset_dir: PathLike) -> Sequence[Member]:
        self.files = {case.name: case for case in find_cases(dataset_dir)}
        return [as_member(case) for case in self.files.values()]

    @cached_property
    def drawn(self) -> dict[str, Pair]:
        return {}

    @cached_property
    def generator(self) -> PairGenerator:
        return PairGenerator(PairModel(device="cpu"))

    def _draw(self, name: str) -> Pair:
        made = self.generator.make(Request(), seed=0, number=int(name))
        return Pair(made.pre, made.post)

    def _read(self, name: str) -> dict[str, Dentition]:
        return states_of(self.files[name].read(self.label_scheme) if self.members else self.drawn[name])

    def prepare(self, names: Sequence[str], transforms: Sequence[Callable]) -> list[dict[str, Any]]:
        """The cases `names`, through `transforms`."""
        pipeline = Compose(transforms)
        new = [] if self.members else [name for name in names if name not in self.drawn]
        self.drawn.update(zip(new, prepare_cases(new, self._draw), strict=True))
        return prepare_cases(names, lambda name: pipeline(self._read(name)))
