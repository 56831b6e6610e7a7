"""A folder of numbered cases that is filled one whole case at a time, and so can be resumed or shared out."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from teeth_ops.io.files import PathLike, claim, read_json, remove, staged

Result = TypeVar("Result")

MAX_CASES = 1_000_000


def share(numbers: Iterable[int]) -> list[int]:
    """This process's numbers: all of them, unless it is one of `torchrun`'s."""
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    return [number for number in numbers if number % world == rank]


class CaseSet:
    """`count` cases in `folder`. Each is a folder with a `record` file, and `preview.png` marks the set as finished.

    `job` is what every record says about the request. Cases of an unfinished set that say the same are kept.
    Under `torchrun`, each process takes its share.
    """

    def __init__(
        self,
        folder: PathLike,
        count: int,
        record: str,
        job: dict[str, Any],
        overwrite: bool,
        inputs: Iterable[PathLike | None],
    ) -> None:
        self.folder = Path(folder)
        self.preview = self.folder / "preview.png"
        self.first = bool(share([0]))  # whether this process writes the preview
        earlier = {
            int(file.parent.name): file for file in self.folder.glob(f"*/{record}") if file.parent.name.isdecimal()
        }
        self.done = {
            number
            for number, file in earlier.items()
            if not overwrite and number < count and job.items() <= read_json(file).items()
        }
        targets = {number: self.path(number) for number in share({*range(count), *earlier} - self.done)}
        claim([*targets.values(), self.preview] if self.first else targets.values(), overwrite, inputs)
        self.todo = sorted(number for number in targets if number < count)
        self.replaced = [path for path in targets.values() if path.exists()] + [self.preview] * self.first

    def path(self, number: int) -> Path:
        return self.folder / f"{number:04}"

    def progress(self, written: Iterable[Result]) -> list[Result]:
        """Runs through `written`, which yields once for each missing case."""
        bar = tqdm(written, "generating", len(self.todo), unit="case", mininterval=1, delay=2, disable=not self.first)
        return list(bar)

    @contextmanager
    def writing(self, number: int) -> Iterator[Path]:
        """A folder to write a case in. An earlier set goes only once a new case is whole."""
        with staged(self.path(number)) as draft:
            yield draft
            while self.replaced:
                remove(self.replaced.pop())
