"""Runs the bundles' configs, which are the one place where jobs are wired."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from teeth_ops import options
from teeth_ops.errors import InputError, input_errors
from teeth_ops.io.shipped import bundle_root

PRESETS = ("laptop", "gpu", "paper")
# What `python -m monai.bundle run` reads itself.
RUNNER_OPTIONS = {"run_id", "init_id", "final_id", "meta_file", "config_file", "logging_file", "tracking", "args_file"}


def read_config(bundle: str, name: str, preset: str = "laptop", **overrides: Any) -> ConfigParser:
    """A bundle's config under a preset's overlay. `overrides` are config ids; those that are None are left alone."""
    root = bundle_root(bundle)
    names = [name] if options.one_of(preset, "preset", PRESETS) == "laptop" else [name, preset]
    parser = ConfigParser()
    parser.read_config([root / "configs" / f"{file}.json" for file in names])
    for key, value in ({"bundle_root": str(root)} | overrides).items():
        if key not in parser:
            raise InputError(f"{key}: the {bundle} bundle has no such setting")
        if value is not None:
            parser[key] = _literal(value)
    return parser


def _literal(value: Any) -> Any:
    """A config reads text that starts with $, @ or % as code or as a reference, so such text goes in as a path."""
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    return Path(value) if isinstance(value, str) and value.startswith(("$", "@", "%")) else value


def run_job(bundle: str, name: str, preset: str = "laptop", **overrides: Any) -> Any:
    """Run the `job` of a bundle's config, and return its result."""
    with input_errors():
        return read_config(bundle, name, preset, **overrides).get_parsed_content("job").run()


def check_command_line() -> None:
    """Refuse what `python -m monai.bundle` would pass over: an unknown override, or a second value for one."""
    if getattr(sys.modules["__main__"], "__package__", None) != "monai.bundle":
        return
    from fire.parser import DefaultParseValue

    gc.freeze()  # The process is ours, and searching the libraries' objects for garbage only costs seconds.
    atexit.register(gc.freeze)

    given: dict[str, list[str]] = {"": []}
    values = given[""]
    for word in sys.argv[2:]:
        if word.startswith("--"):
            key, equals, value = word[2:].partition("=")
            values = given[key.replace("-", "_")] = [value] if equals else []
        else:
            values.append(word)
    if "config_file" not in given:
        return
    config = ConfigParser()
    config.read_config(DefaultParseValue(given["config_file"][0]))
    for key, values in given.items():
        if key and len(values) > 1:
            raise InputError(f"--{key}: expected one value, found {' '.join(values)}; join a list with commas")
        if key and key not in RUNNER_OPTIONS and key not in config:
            raise InputError(f"--{key}: this config has no such setting")
        if key.endswith("_dir") and values and str(DefaultParseValue(values[0])) != values[0].strip("'\""):
            raise InputError(f"--{key}: {values[0]} would be read as a number or a list; write ./{values[0]}")
