"""The cases that the pair generator trains on."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from monai.transforms import Compose

from teeth_ops.anatomy.dentition import Pair
from teeth_ops.io.dentitions import find_cases
from teeth_ops.io.files import PathLike
from teeth_ops.io.splits import split_cases
from teeth_ops.pairs.generator import PairGenerator
from teeth_ops.pairs.model import PairModel
from teeth_ops.pairs.request import Request
from teeth_ops.training.cases import prepare_cases


class PairData:
    """The user's cases in `dataset_dir`, or without one, `default_cases` drawn from the shipped generator."""

    def __init__(
        self,
        dataset_dir: PathLike | None = None,
        split: PathLike | None = None,
        groups: PathLike | None = None,
        label_scheme: str | None = None,
        default_cases: int = 200,
    ) -> None:
        self.label_scheme = label_scheme
        self.files = {case.name: case for case in find_cases(str(dataset_dir))} if dataset_dir is not None else {}
        own = {name: case.part for name, case in self.files.items()}
        self.split = split_cases(own or dict.fromkeys(map(str, range(default_cases)), "train"), split, groups)
        self.drawn: dict[str, Pair] = {}

    @cached_property
    def generator(self) -> PairGenerator:
        return PairGenerator(PairModel(device="cpu"))

    def _draw(self, name: str) -> Pair:
        made = self.generator.make(Request(), seed=0, number=int(name))
        return Pair(made.pre, made.post)

    def _read(self, name: str) -> dict[str, Any]:
        pair = self.files[name].read(self.label_scheme) if self.files else self.drawn[name]
        return {key: state for key, state in (("pre", pair.pre), ("post", pair.post)) if state and state.teeth}

    def prepare(self, names: Sequence[str], transforms: Sequence[Callable]) -> list[dict[str, Any]]:
        """The cases `names`, through `transforms`."""
        pipeline, new = Compose(transforms), [] if self.files else [name for name in names if name not in self.drawn]
        self.drawn |= zip(new, prepare_cases(new, self._draw), strict=True)
        return prepare_cases(names, lambda name: pipeline(self._read(name)))
