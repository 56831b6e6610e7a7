import json
import subprocess
import sys

import pytest
from PIL import Image

from teeth_ops.cli.main import main


def test_help_imports_no_library():
    code = "import sys, teeth_ops.cli.main as m; m.build_parser(); print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").strip() == "set()"


def test_the_demo_writes_pairs_an_edit_and_pictures(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 0
    previews = [line.removeprefix("Wrote ") for line in capsys.readouterr().out.splitlines()]
    assert len(previews) == 2 and all(Image.open(path).entropy() > 3 for path in previews)
    record = json.loads((tmp_path / "edited" / "edit.json").read_text())
    assert 36 in record["teeth"] and 14 not in record["teeth"]


def test_negative_ranges_spaced_lists_and_odd_folder_names(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["pairs", "generate", "-o", "$out", "--overbite", "-4:-2", "--missing", "18", "28,38"]) == 0
    capsys.readouterr()
    assert main(["pairs", "measure", "$out/0000/pre", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert -4.5 < found["overbite"] < -1.5 and len(found["teeth"]) == 29


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pairs generate -o out --style nowhere", "nowhere: expected a file or folder"),
        ("pairs generate -o out -n 0", "n: expected a whole number"),
        ("pairs generate -o out --model .", "model.json"),
        ("pairs generate -o out --device tpu", "device"),
        ("cbct edit a.nii --labels b.nii -o out", "--add or --remove"),
        ("cbct edit a.nii --labels b.nii -o out --add 99", "FDI"),
        ("cbct train . -o out", "found no labelled scan"),
    ],
)
def test_bad_input_exits_2_with_one_line(tmp_path, monkeypatch, capfd, words, message):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
