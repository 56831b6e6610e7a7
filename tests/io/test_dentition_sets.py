"""Files are sorted into the cases, states and parts that their names mean."""

import json

import pytest
from meshes import write_labelled, write_teeth

from teeth_ops import InputError
from teeth_ops.io.dentitions import find_cases, one_case

FEW = (11, 13, 16, 21, 23, 26)


def lay_out(root, *paths):
    """Files with no mesh in them, since finding cases reads none. A path that ends in a slash is a folder of teeth."""
    for path in paths:
        for file in [f"{path}{fdi}.stl" for fdi in FEW] if path.endswith("/") else [path]:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text(json.dumps({"labels": [0] * 50}))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("p1/T0/{}", "p1/T1/{}"),
        ("p1/t1/{}", "p1/t2/{}"),
        ("p1/Pre/{}", "p1/POST/{}"),
        ("p1/initial/{}", "p1/final/{}"),
        ("p1/Pre-Treatment/teeth/{}", "p1/PostTreatment/teeth/{}"),
        ("p1_before/{}", "p1_after/{}"),
        ("pre/p1/{}", "post/p1/{}"),
        ("p1/{}_T0", "p1/{}_T1"),
    ],
)
def test_two_time_points_are_a_pair(tmp_path, pair, before, after):
    for pattern, state in ((before, pair.pre), (after, pair.post)):
        folder, _, name = pattern.rpartition("/")
        write_teeth(tmp_path / folder, state.only(FEW), f"{name}.ply".format)
    (case,) = find_cases(tmp_path)
    found = case.read()
    assert case.name == "p1"
    assert found.pre[11].centroid == pytest.approx(pair.pre[11].centroid, abs=1e-3)
    assert found.post[11].centroid == pytest.approx(pair.post[11].centroid, abs=1e-3)


def test_jaws_may_have_the_time_point_in_their_names(tmp_path, pair):
    for name, state in (("initial", pair.pre), ("final", pair.post)):
        write_labelled(tmp_path / f"p1_upper_{name}.ply", state.only(FEW))
    assert one_case(tmp_path).read().pre[11].centroid == pytest.approx(pair.pre[11].centroid, abs=1e-3)


@pytest.mark.parametrize("folders", ["T0 T1 T2", "pre T1", "pre initial", "pre progress post", "post ."])
def test_time_points_that_are_no_plain_pair_get_a_message(tmp_path, folders):
    lay_out(tmp_path, *(f"p1/{folder}/" for folder in folders.split()))
    with pytest.raises(InputError, match="p1: expected one time point before treatment and one after"):
        one_case(tmp_path).read()


def test_a_lone_state_is_untreated_only_in_a_folder_that_says_so(tmp_path, pair):
    for folder in ("a/Pre", "initial_batch/b", "c/T1"):
        write_teeth(tmp_path / folder, pair.post.only(FEW))
    assert {case.name: case.read().post is None for case in find_cases(tmp_path)} == {"a": True, "b": False, "c": False}


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("train/a/ test_set/b/ holdout/c/ test1/d/", {"a": "train", "b": "test", "c": "test", "d": "test"}),
        ("a/ test/b/ model1.stl", {"a": None, "b": "test"}),
        ("site/2024/march/week1/a/ test/train_site/b/", {"a": None, "b": "test"}),
        ("upper/a/ lower/a/ Upper/test/b/ test/c/", {"a": None, "b": "test", "c": "test"}),
        ("a/upper/ a/lower/ a/extras/logo.stl a/poses.npz", {"a": None}),
        ("train/a_upper.vtp train/a_lower.vtp test/b_upper.vtp", {"a": "train", "b": "test"}),
        ("p1.vtp p2.vtp c/", {"p1": None, "p2": None, "c": None}),
        ("upper/p1.vtp upper/p2.vtp lower/p1.vtp", {"p1": None, "p2": None}),
        ("p1_u.obj p1_u.json p2_u.obj p2_u.json p3_u.obj", {"p1": None, "p2": None, "p3": None}),
        ("a.npz test/b.npz 0000/pair.npz c/", {"a": None, "b": "test", "0000": None, "c": None}),
        ("a/ b/upper.stl c/11.off", {"a": None, "b": None, "c": None}),
        ("a/11_no_gum.stl b/ b/pulps/11_pulp.stl b/pulps/12_pulp.stl b/pulps/13_pulp.stl", {"a": None, "b": None}),
        ("upper/01A2T5/ lower/01A2T5/ upper/01A2T6/", {"01A2T5": None, "01A2T6": None}),
    ],
)
def test_every_case_is_found_with_its_part(tmp_path, paths, expected):
    lay_out(tmp_path, *paths.split())
    assert {case.name: case.part for case in find_cases(tmp_path)} == expected


def test_teeth_beside_cases_hide_none_of_them(tmp_path):
    lay_out(tmp_path, "train/", "train/a/")
    with pytest.raises(InputError, match="one case or a folder of cases"):
        find_cases(tmp_path)
