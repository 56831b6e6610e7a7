"""The exceptions that users are meant to see."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file or request that cannot be used. The message names it, what was expected and what was found."""


class AmbiguousSchemeError(InputError):
    """More than one label scheme explains the teeth's ids."""


class DivergedError(RuntimeError):
    """A training run's loss is no longer finite."""


def passes(check: Callable[..., None], *arguments: object) -> bool:
    """Whether a check that raises `InputError` has no objection to these arguments."""
    try:
        check(*arguments)
    except InputError:
        return False
    return True


@contextmanager
def input_errors() -> Iterator[None]:
    """Raise an `InputError` as itself, where MONAI has wrapped it in a `RuntimeError`."""
    try:
        yield
    except RuntimeError as error:
        cause = error.__cause__
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None
