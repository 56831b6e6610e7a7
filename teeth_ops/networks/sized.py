"""The base of everything that a model folder stores."""

from typing import Any

from torch import nn


class Sized(nn.Module):
    """A module that `type(module)(**module.sizes)` rebuilds. Pass it the `locals()` that a constructor starts with."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.sizes: dict[str, Any] = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in arguments.items()
            if name not in ("self", "__class__")
        }
