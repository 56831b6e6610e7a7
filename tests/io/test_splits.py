"""Whatever way a user holds a case out, it never trains: not here, and not in nnU-Net's folds."""

import json
import os
import random
import shutil
from collections import Counter

import pytest

from teeth_ops import InputError
from teeth_ops.io.case_records import as_member
from teeth_ops.io.dentitions import find_cases
from teeth_ops.io.groups import read_groups
from teeth_ops.io.parts import part_named
from teeth_ops.io.scan_sets import find_scans
from teeth_ops.io.splits import Member, Split

IDS = [f"{number:04}" for number in range(14)]
TEST_NAMES = ["test", "Test", "testing", "test_set", "testset", "TestSet", "holdout", "hold-out", "held_out", "test 2"]
VAL_NAMES = ["val", "valid", "Validation", "val_set"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def scans(folder, names, images="images", labels="labels", channel=""):
    """Finding cases reads no volume, so empty files do."""
    for name in names:
        write(folder / images / f"{name}{channel}.nii.gz", "")
        write(folder / labels / f"{name}.nii.gz", "")
    return folder


def parts(cases, split=None, groups=None):
    members = [Member(case) if isinstance(case, str) else case for case in cases]
    return Split(members, split, groups).for_training().parts


@pytest.mark.parametrize(
    "written",
    [10, 10.0, "10", "0010 ", "\u00a00010", "0010.nii.gz", "0010_0000.NII.GZ", "imagesTr/0010_0000.nii.gz", "case_0010",
     "D:\\set\\0010\\image.nii.gz", "\u200b0010", {"image": "images/0010.mha"}],
)  # fmt: skip
def test_a_held_out_id_is_matched_in_any_plain_spelling(tmp_path, written):
    assert parts(IDS, write(tmp_path / "split.json", {"test": [written]}))["test"] == ["0010"]


@pytest.mark.parametrize(
    ("cases", "written", "held"),
    [
        (["case_0009", "case_0010"], 10, ["case_0010"]),
        (["0009_pre", "0010_pre", "0010_post"], "10", ["0010_pre", "0010_post"]),
        (["case", "case_0001"], "case_0000", ["case"]),
        (["case", "case_0001"], 0, ["case"]),
        (["10", "010"], "010", ["010"]),
    ],
)
def test_a_short_id_holds_out_what_it_plainly_means(tmp_path, cases, written, held):
    assert parts(cases, write(tmp_path / "split.json", {"test": [written]}))["test"] == held


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"train": ["A_10", "A_11"], "test": ["a 10"]}, "A_10 in train and test"),
        ({"test": [10]}, "does it mean A_10, B_10"),
        ({"test": ["A_11", "patient12"]}, "does it mean A_12"),
        ({"train": ["A_11"], "test": ["X"]}, "only unknown ones: X"),
        ({"train": ["A_11"], "tset": ["A_12"]}, 'found "tset"'),
        ({"train": ["A_11"], "test": "A_12"}, 'found "test"'),
        ({"test": [None]}, "found null"),
        ([], "found no fold"),
        (["A_10"], 'found "A_10"'),
    ],
)
def test_a_split_that_is_not_plain_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        parts(["A_10", "B_10", "A_11", "A_12"], write(tmp_path / "split.json", content))


def test_a_held_out_id_that_matches_nothing_is_reported(tmp_path, caplog):
    split = write(tmp_path / "split.json", '{"seed": 1, "test": ["0001", "0099"], "numTest": 3, "test": ["0002"]}')
    assert parts(IDS, split)["test"] == ["0001", "0002"]
    assert "match no case: 0099" in caplog.text


@pytest.mark.parametrize("as_list", [False, True])
def test_a_fold_as_the_split_releases_no_test_case(tmp_path, as_list):
    scans(tmp_path, IDS[:4], "imagesTr", "labelsTr", "_0000")
    scans(tmp_path, IDS[4:6], "imagesTs", "labelsTs", "_0000")
    fold = {"train": [*IDS[:3], "0005"], "val": ["0003"]}
    split = write(tmp_path / "fold.json", [fold] if as_list else fold)
    assert parts(find_scans(tmp_path), split) == fold | {"test": ["0004"]}


def test_a_case_that_nnunets_folds_leave_out_is_held_out(tmp_path):
    folds = [{"train": IDS[1:3], "val": IDS[:1]}, {"train": IDS[:2], "val": IDS[2:3]}]
    split = write(tmp_path / "splits_final.json", folds)
    assert parts(IDS[:4], split)["test"] == parts(find_scans(scans(tmp_path, IDS[:4])))["test"] == ["0003"]
    assert Split(find_scans(tmp_path)).folds() == [*folds, *folds, folds[0]]


@pytest.mark.parametrize("name", TEST_NAMES)
def test_a_test_folder_is_held_out_beside_images_and_beside_train(tmp_path, name):
    for root, inner in ((tmp_path / "a", ""), (tmp_path / "b", "train")):
        scans(root / inner, "ab")
        scans(root / name, "c")
        assert parts(find_scans(root)) == {"train": ["a", "b"], "val": [], "test": ["c"]}


@pytest.mark.parametrize("pattern", ["{kind}/{part}", "{part}_{kind}", "{kind}_{part}", "site/{part}/{kind}"])
def test_a_part_may_be_named_beside_or_below_the_images(tmp_path, pattern):
    for part, names in (("train", "ab"), ("test", "c")):
        scans(tmp_path, names, *(pattern.format(kind=kind, part=part) for kind in ("images", "labels")))
    assert parts(find_scans(tmp_path)) == {"train": ["a", "b"], "val": [], "test": ["c"]}


def test_a_word_that_only_holds_test_names_no_part():
    assert [part_named(name) for name in ("latest", "contest", "Testa", "Valerie", "trainee")] == [None] * 5


@pytest.mark.parametrize(
    "table",
    [
        "case,patient\n0000,P9\n0001,p9\n0002,P2",
        "case,patient\n0000,P\u00a09\n0001\u00a0,P 9\n0002,P2",
        "case,subject,patient_age\n0,P9,31\n1,P9,32\n2,P2,31",
        "All, 1\n\nPatient ID;Patient name;File\n9;Doe, J;0000.nii.gz\n009;Doe, J;0001.nii.gz\n2;Doe, J;0002.nii.gz",
        ",case,patient\n0,2,1\n1,1,0\n2,0,0",
        "0000\tP9\n0001\tP9\n0002\tP2",
    ],
)
def test_groups_make_one_patient_of_its_spellings(tmp_path, table):
    split = write(tmp_path / "split.json", {"test": ["0000"]})
    assert parts(IDS[:3], split, write(tmp_path / "groups.csv", table))["test"] == ["0000", "0001"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("case,patient_age\n0000,31\n0001,32", "headed patient"),
        ("case,site,scanner\n0000,a,b\n0001,a,b", "headed patient"),
        ("case,patient\n0000,a\n0001,b\n0001,c", "0001, found b and c"),
        ("case,patient\n0000,a\n0001,", "found none for 0001"),
        ("case,patient\nx,a", "cases such as 0000"),
    ],
)
def test_groups_that_do_not_tell_the_patient_are_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        parts(IDS[:2], groups=write(tmp_path / "groups.csv", table))


def test_a_split_may_name_patients(tmp_path):
    groups = write(tmp_path / "groups.csv", "case,patient\na,Ann\nb,Ann\nc,Bo")
    assert read_groups(groups, "abc") == {"a": "Ann", "b": "Ann", "c": "Bo"}
    assert parts("abc", write(tmp_path / "split.json", {"test": ["ann"]}), groups)["test"] == ["a", "b"]


def test_a_tenth_of_the_patients_validate_and_copies_only_train(tmp_path):
    cases = [f"c{number}" for number in range(60)]
    rows = "".join(f"{case},p{number // 3}\n" for number, case in enumerate(cases))
    copies = [Member(f"{case}_1", source=case) for case in cases]
    copies += [Member(f"{copy.name}_2", source=copy.name) for copy in copies]
    found = parts([*cases, *copies], groups=write(tmp_path / "groups.csv", rows))
    assert [len(names) for names in found.values()] == [3 * 48, 6, 6]
    assert [len({int(name.split("_")[0][1:]) // 3 for name in names}) for names in found.values()] == [16, 2, 2]


def test_generated_cases_of_one_patient_stay_on_one_side(tmp_path):
    for number, patient in enumerate("aab"):
        for root, files in (("pairs", ["pair.npz"]), ("scans", ["pre/image.nii.gz", "pre/labels.nii.gz"])):
            write(tmp_path / root / IDS[number] / "case.json", {"teeth_ops_version": "1", "patient": patient})
            for file in files:
                write(tmp_path / root / IDS[number] / file, "")
                write(tmp_path / root / IDS[number] / file.replace("pre", "post"), "")
    split = write(tmp_path / "split.json", {"test": ["0000"]})
    assert parts(map(as_member, find_cases(tmp_path / "pairs")), split)["train"] == ["0002"]
    write(split, {"test": ["0000_pre"]})
    assert parts(find_scans(tmp_path / "scans"), split)["train"] == ["0002_post", "0002_pre"]


def test_five_folds_validate_each_patient_once_and_named_validation_cases_never_train():
    folds = Split([Member(name, patient=str(int(name) // 2)) for name in IDS]).folds()
    assert len(folds) == 5 and sorted(name for fold in folds for name in fold["val"]) == IDS
    assert all(sorted(fold["train"] + fold["val"]) == IDS and len(fold["val"]) in (2, 4) for fold in folds)
    folds = Split([Member(name, part="val" if name == "0003" else None) for name in IDS]).folds()
    assert folds[0]["val"] == ["0003"] and sorted(name for fold in folds for name in fold["val"]) == IDS
    assert not any("0003" in fold["train"] for fold in folds)


def test_a_datalist_is_read_as_people_write_it(tmp_path, caplog):
    def row(name):
        return {"image": f"{name}/ct.nii.gz", "label": f"{name}/seg.nii.gz"}

    training = [
        row("p0") | {"fold": 0},
        row("p1") | {"image": ["p1/ct.nii.gz"], "fold": 1},
        {"Image": "p2\\ct.nii.gz", "Label": "p2/seg.nii.gz", "fold": "1"},
        row("p3") | {"label": None},
    ]
    test = ["p4/ct.nii.gz", {"image": "p5/ct.nii.gz"}, row("p6")]
    cases = find_scans(write(tmp_path / "list.json", {"training": training, "test": test}))
    assert [case.image.parent.name for case in cases] == ["p0", "p1", "p2", "p6"] and "no label" in caplog.text
    assert parts(cases) == {"train": ["p1_ct", "p2_ct"], "val": ["p0_ct"], "test": ["p6_ct"]}
    assert Split(cases).folds()[1] == {"train": ["p0_ct"], "val": ["p1_ct", "p2_ct"]}
    with pytest.raises(InputError, match="in train and test"):
        find_scans(write(tmp_path / "list.json", {"training": [row("p0")], "test": ["./p0/ct.nii.gz"]}))


@pytest.mark.parametrize(
    ("name", "content", "val"),
    [
        ("splits_final.json", {"train": ["a"], "val": ["b"]}, ["b"]),
        ("splits_final.json", [{"training": ["a"], "validation": ["b"]}], ["b"]),
        ("splits_final.json", {"0": {"train": ["a"], "val": ["b"]}, "1": {"train": ["b"], "val": ["a"]}}, ["b"]),
        ("dataset.json", {"validation": [{"image": "./images/b.nii.gz"}], "sources": "a clinic"}, ["b"]),
        ("dataset.json", '{"labels": {"tooth": Infinity}}', []),
        ("splits_final.json", [], None),
        ("dataset.json", [], None),
    ],
)
def test_a_sets_own_files_are_read_or_get_one_message(tmp_path, name, content, val):
    write(scans(tmp_path, "ab") / name, content)
    if val is None:
        with pytest.raises(InputError, match=f"{name}: expected"):
            find_scans(tmp_path)
    else:
        assert parts(find_scans(tmp_path))["val"] == val


def test_a_scan_under_two_names_is_one_patient_whatever_its_labels(tmp_path, caplog):
    scans(scans(tmp_path, "abcd") / "test", "t")
    middle = "0" * 200_000
    for name, start in (("images/a", "t"), ("images/b", "b"), ("images/c", "c"), ("test/images/t", "t")):
        write(tmp_path / f"{name}.nii.gz", start + middle)
        write(tmp_path / f"{name.replace('images', 'labels')}.nii.gz", name)
    split = Split(find_scans(tmp_path))
    assert split.for_training().parts["test"] == split.held_out() == ["a", "t"]
    assert {name for fold in split.folds() for name in fold["train"]} == set("bcd")
    assert "identical files count as one patient: (a, t)" in caplog.text


def test_a_dentition_under_two_names_is_one_patient_even_as_one_state_of_a_pair(tmp_path):
    for folder in ("test/held/pre", "test/held/post", "train/other"):
        for fdi in (11, 12, 13):
            write(tmp_path / folder / f"{fdi}.stl", f"{folder} {fdi}")
    write(shutil.copytree(tmp_path / "test/held/post", tmp_path / "train/copy") / "notes.txt", "a note")
    assert parts(map(as_member, find_cases(tmp_path))) == {"train": ["other"], "val": [], "test": ["held", "copy"]}


def test_copies_of_one_scan_all_train_unless_one_is_held_out(tmp_path):
    for image in scans(tmp_path, IDS).glob("images/*"):
        write(image, "the same")
    assert parts(find_scans(tmp_path)) == {"train": IDS, "val": [], "test": []}
    with pytest.raises(InputError, match="all held out; cases with identical files"):
        parts(find_scans(tmp_path), write(tmp_path / "split.json", {"test": [10], "val_ratio": 0.2}))


@pytest.mark.parametrize("name", ["external", "Testdaten"])
def test_a_folder_of_unclear_purpose_beside_train_is_refused_unless_a_split_settles_it(tmp_path, name):
    for folder, case in (("train", "a"), (name, "b")):
        scans(tmp_path / "scans" / folder, case)
        write(tmp_path / "pairs" / folder / f"{case}.npz", "")
    for cases in (find_scans(tmp_path / "scans"), list(map(as_member, find_cases(tmp_path / "pairs")))):
        with pytest.raises(InputError, match=f"{name}: expected train, val or test"):
            parts(cases)
        assert parts(cases, write(tmp_path / "split.json", {"test": ["b"]}))["train"] == ["a"]


def test_generated_cases_and_the_sets_own_images_train_beside_a_training_folder(tmp_path):
    scans(scans(tmp_path / "scans", "a") / "train_extra", "b")
    assert parts(find_scans(tmp_path / "scans"))["train"] == ["a", "b"]
    write(tmp_path / "pairs/train/a.npz", "")
    write(tmp_path / "pairs/synthetic/0000/pair.npz", "")
    write(tmp_path / "pairs/synthetic/0000/case.json", {"teeth_ops_version": "1", "patient": "p"})
    assert parts(map(as_member, find_cases(tmp_path / "pairs")))["train"] == ["0000", "a"]


@pytest.mark.parametrize("own", ["", "train"])
def test_what_jobs_wrote_inside_a_set_is_no_part_of_it(tmp_path, own):
    scans(tmp_path / own, "ab")
    for name in ("augmented", "train_aug"):
        write(scans(tmp_path / name, ["a", "a_aug000", "b"], "imagesTr", "labelsTr", "_0000") / "records/a.json", {})
    for file in ("image.nii.gz", "labels.nii.gz", "edit.json"):
        write(tmp_path / own / file, "")
        write(tmp_path / own / "test_edit" / file, "")
    assert [case.image for case in find_scans(tmp_path)] == sorted((tmp_path / own / "images").iterdir())


def respelled(name, rng):
    digits = name.lstrip("Pcase_")
    prefix = name.removesuffix(digits)
    spellings = [name, name.upper(), name.lower(), f"{name} ", f"\u00a0{name}", f"{prefix}{int(digits)}", int(digits)]
    return rng.choice([*spellings, f"{name}.nii.gz", f"{name}_0000.nii.gz", f"images/{name}.mha", f"C:\\set\\{name}"])


def random_set(folder, rng):
    """The arguments of a `Split`, the cases that are meant to be held out, and each case's patient."""
    pattern = rng.choice(["{:04}", "{}", "case_{:03}", "P{:02}"])
    names = [pattern.format(number) for number in rng.sample(range(1, 99), rng.randint(8, 20))]
    grouped = rng.random() < 0.6
    patient = {name: index // rng.randint(1, 2) if grouped else index for index, name in enumerate(names)}
    in_folder, in_file, validating = ([names[index] for index in rng.sample(range(len(names)), 2)] for _ in range(3))
    in_folder = in_folder[: rng.randint(0, 2)]
    rest = [name for name in names if name not in in_folder]
    copies = {f"{name}_aug000": name for name in rng.sample(rest, rng.randint(0, 3))}

    layout = rng.choice(["nnunet", "beside", "parts", "datalist"])
    root = folder / "set"
    if layout == "nnunet":
        scans(root, [*rest, *copies], "imagesTr", "labelsTr", "_0000")
        scans(root, in_folder, "imagesTs", "labelsTs", "_0000")
    elif layout == "datalist":
        lists = {"training": [*rest, *copies], rng.choice(TEST_NAMES): in_folder}
        rows = {key: [{"image": f"i/{n}.nii", "Label": f"l/{n}.nii"} for n in ids] for key, ids in lists.items()}
        root = write(root / "list.json", rows)
    else:
        scans(root / ("train" if layout == "parts" else ""), [*rest, *copies])
        scans(root / rng.choice(TEST_NAMES), in_folder)

    held = set(in_folder)
    split = groups = None
    if rng.random() < 0.8:
        held |= {*in_file, *validating}
        training = [name for name in rest if name not in held and rng.random() < 0.9]
        mistaken = rng.sample(in_file, rng.random() < 0.05)
        lists = {"train": training + mistaken, rng.choice(VAL_NAMES): validating, rng.choice(TEST_NAMES): in_file}
        fold = {key: [respelled(name, rng) for name in ids] for key, ids in lists.items()}
        split = write(folder / "split.json", rng.choice([fold, [fold]]))
    if grouped:
        columns = rng.sample(["case", rng.choice(["patient", "Subject", "PatientID"]), "patient_age"], 3)
        lines = [columns]
        for name, number in patient.items():
            person = rng.choice(["S{}", "s{}", "S\u00a0{}", " S{:03} "]).format(number)
            cells = {"case": str(respelled(name, rng)), "patient_age": str(rng.randint(9, 60))}
            lines.append([cells.get(column, person) for column in columns])
        groups = write(folder / "groups.csv", "\n".join(map(rng.choice(",;\t").join, lines)))
    return (root, split, groups), held, patient | {copy: patient[name] for copy, name in copies.items()}


def test_no_held_out_case_trains_under_random_spellings(tmp_path):
    """`TEETH_OPS_TEST_TRIALS` makes it longer."""
    trials = int(os.environ.get("TEETH_OPS_TEST_TRIALS", 150))
    outcomes = Counter()
    for seed in range(trials):
        (root, file, groups), held, patient = random_set(tmp_path / str(seed), random.Random(seed))
        try:
            split = Split(find_scans(root), file, groups)
            divisions = [split.for_training().parts, *split.folds()]
        except InputError as error:
            contradictory = "in one list" in str(error)
            assert contradictory or "all held out" in str(error), seed
            outcomes["in two lists" if contradictory else "all held out"] += 1
            continue
        outcomes["split"] += 1
        assert len(divisions) == 6
        for division in divisions:
            kept_out = [*held, *division["val"], *division.get("test", ())]
            assert not {patient[name] for name in division["train"]} & {patient[name] for name in kept_out}, seed
            assert not any("aug" in name for name in division["val"]), seed
    print(dict(outcomes))
    assert outcomes["split"] > 0.85 * trials
