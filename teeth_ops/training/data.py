"""A training run's cases, and their split."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from teeth_ops import options
from teeth_ops.io.files import PathLike
from teeth_ops.io.splits import Assignment, Member, Past, Split

log = logging.getLogger(__name__)


class SplitData:
    """What the bundles' data sets share. A subclass says how to `find` its cases.

    Args:
        dataset_dir: The user's data set. Without one there are no `members`, and cases are made from their numbers.
        split: A file of ids by part.
        groups: A table of each case's patient.
        label_scheme: How the teeth are numbered, where that cannot be told.
        default_cases: How many cases to make without a data set.
    """

    def __init__(
        self,
        dataset_dir: PathLike | None = None,
        split: PathLike | None = None,
        groups: PathLike | None = None,
        label_scheme: str | None = None,
        default_cases: int = 200,
    ) -> None:
        self.split_file = split
        self.groups = groups
        self.label_scheme = label_scheme
        self.default_cases = options.whole(default_cases, "default_cases", 1)
        self.members = [] if dataset_dir is None else self.find(str(dataset_dir))
        self.inputs = [split, groups, *(path for member in self.members for path in member.paths)]
        #: What earlier models did with the cases. A run sets it before it asks for the split.
        self.past = Past()
        #: Whether records and files join cases into patients. Not in 0.3.0, whose runs resume with their own split.
        self.by_records = True

    def find(self, dataset_dir: PathLike) -> Sequence[Member]:
        raise NotImplementedError

    @cached_property
    def assignment(self) -> Assignment:
        members = self.members or [Member(str(number), part="train") for number in range(self.default_cases)]
        if not self.by_records:
            members = [replace(member, patient=None, recordings=()) for member in members]
        return Split(members, self.split_file, self.groups, self.past).for_training()

    @property
    def split(self) -> dict[str, list[str]]:
        """The cases that train, that validate, and that are held out for evaluation."""
        return self.assignment.parts

    def fingerprints(self) -> dict[str, str]:
        """Those of the user's cases that training reads."""
        read = {*self.split["train"], *self.split["val"]}
        return {member.name: member.fingerprint for member in self.members if member.name in read}

    def report(self) -> None:
        """Say what the split lacks, before hours are spent on it."""
        if not self.split["val"]:
            log.warning("There are no validation cases, so no validation loss will be shown.")
        if self.members and not self.split["test"]:
            log.warning("No case is held out for evaluation. To score this model, name test cases in a --split.")
