"""What the first release documented, as it listed it: Python names, options and JSON fields. All must still work."""

import inspect
import json
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import pytest

from anyview.cli import main

RELEASED = json.loads((Path(__file__).parent / "stored/v1/interface.json").read_text())


def field_paths(document, prefix=""):
    if isinstance(document, dict):
        for key, value in document.items():
            yield prefix + key
            yield from field_paths(value, f"{prefix}{key}.")
    elif isinstance(document, list):
        for value in document:
            yield from field_paths(value, prefix)


@pytest.mark.parametrize(("name", "before"), RELEASED["names"].items())
def test_a_name_takes_the_arguments_that_it_took(name, before):
    """A keyword-only argument is listed with `=` after it."""
    thing = resolve_name(name)
    assert callable(thing)
    if before:
        now, positional = list(inspect.signature(thing).parameters), [x for x in before if not x.endswith("=")]
        assert now[: len(positional)] == positional
        assert {x.removesuffix("=") for x in before} <= set(now)


@pytest.mark.parametrize(("command", "options"), RELEASED["options"].items())
def test_a_command_has_the_options_that_it_had(command, options, capsys):
    with suppress(SystemExit):
        main([command, "--help"])
    assert set(options) <= set(capsys.readouterr().out.replace(",", " ").split())


def test_the_commands_print_the_fields_that_they_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for line, fields in RELEASED["fields"].items():
        if not line.startswith(("demo", "study")):  # Their own tests run them.
            assert main([*line.split(), "--json"]) == 0
            printed = capsys.readouterr().out
            assert set(fields) <= set(field_paths(json.loads(printed))), line
            if line.startswith("calibrate"):
                Path("calibration.json").write_text(printed)
