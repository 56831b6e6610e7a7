"""Runs a command and reports on it."""

import gc
import json
import sys
from typing import Any

import teeth_ops
from teeth_ops.cli.arguments import build_parser
from teeth_ops.cli.startup import load_libraries
from teeth_ops.errors import DivergedError, InputError


def _table(measures: dict[str, Any]) -> str:
    if "pre" in measures:
        return "\n\n".join(f"{state}\n{_table(values)}" for state, values in measures.items())
    shown = {name: value for name, value in measures.items() if name != "contact_gaps"}
    shown["teeth"] = " ".join(map(str, shown["teeth"]))
    return "\n".join(f"{name:25} {'-' if value is None else value}" for name, value in shown.items())


def command() -> int:
    """`main` in a process of its own."""
    arguments = build_parser().parse_args()
    load_libraries(arguments.job, trains=arguments.job.startswith("train") or "adapt" in arguments)
    status = main()
    gc.freeze()  # Python's exit would search for garbage once more.
    return status


def main(argv: list[str] | None = None) -> int:
    """The exit status is 0 on success, 2 for bad input, and 1 for a failure of the machine or of training."""
    arguments = vars(build_parser().parse_args(argv))
    job, as_json = arguments.pop("job"), arguments.pop("json", False)
    try:
        result = getattr(teeth_ops, job)(**arguments)
    except (InputError, DivergedError, OSError) as error:
        print(f"teeth-ops: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("teeth-ops: the input needs more memory than this machine has free", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if isinstance(result, dict):
        print(json.dumps(result, indent=2) if as_json else _table(result))
    elif result:
        written = result if job == "demo" else [arguments["output"] if isinstance(result, list) else result]
        print(*(f"Wrote {path}" for path in written), sep="\n")
    return 0
