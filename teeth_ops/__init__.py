"""Synthetic dental data: paired orthodontic dentitions, and CBCT scans with teeth added or removed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from teeth_ops.errors import InputError

if TYPE_CHECKING:
    from teeth_ops.jobs import (
        augment_cbct,
        check_cbct,
        check_pairs,
        demo,
        edit_cbct,
        evaluate_cbct,
        evaluate_pairs,
        export_bundle,
        generate_cbct,
        generate_pairs,
        measure_dentition,
        serve_label_app,
        train_cbct,
        train_pairs,
    )

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "augment_cbct",
    "check_cbct",
    "check_pairs",
    "demo",
    "edit_cbct",
    "evaluate_cbct",
    "evaluate_pairs",
    "export_bundle",
    "generate_cbct",
    "generate_pairs",
    "measure_dentition",
    "serve_label_app",
    "train_cbct",
    "train_pairs",
]


def __getattr__(name: str) -> Any:
    """The jobs load on first use, so that `teeth-ops --help` waits for no library."""
    if name in __all__:
        return getattr(import_module("teeth_ops.jobs"), name)
    raise AttributeError(f"module 'teeth_ops' has no attribute {name!r}")
