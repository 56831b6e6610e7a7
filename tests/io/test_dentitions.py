import json

import numpy as np
import open3d as o3d
import pytest
from support import random_pose, remeshed, write_obj

import teeth_ops
from teeth_ops import InputError
from teeth_ops.anatomy.dentition import Dentition, Tooth
from teeth_ops.anatomy.numbering import ARCHES, NUMBERINGS, occlusal_sign
from teeth_ops.io.dentitions import find_cases, read_dentition
from teeth_ops.io.meshes import write_mesh
from teeth_ops.io.pair_formats import write_pair

UNIVERSAL = {fdi: number for number, fdi in NUMBERINGS["universal"].items()}


def assert_same_bite(folder, pair, within=0.1, state="pre"):
    found = teeth_ops.measure_dentition(folder)
    assert found["teeth"] == pair.measures[state]["teeth"]
    for name in ("overjet", "overbite", "little_index"):
        assert found[name] == pytest.approx(pair.measures[state][name], abs=within), name


def assert_trains(dataset, tmp_path_factory):
    one_step = {"train#autoencoder#steps": 1, "train#autoencoder#batch_size": 2}
    model = teeth_ops.train_pairs(
        dataset, tmp_path_factory.mktemp("model"), init="shipped", stage="autoencoder", settings=one_step
    )
    assert json.loads((model / "model.json").read_text())["autoencoder_training"]["steps"] == 1


def joined(jaw):
    """One mesh with a sheet of gum first, and each vertex's label."""
    parts = {0: Tooth(np.random.default_rng(0).normal(0, 20, (30, 3)), np.arange(30).reshape(10, 3)), **jaw.teeth}
    starts = np.cumsum([0] + [len(part.vertices) for part in parts.values()])
    faces = np.concatenate([part.faces + start for part, start in zip(parts.values(), starts, strict=False)])
    return Tooth(np.concatenate([part.vertices for part in parts.values()]), faces), np.repeat(
        list(parts), np.diff(starts)
    )


@pytest.mark.parametrize(
    "name", ["{fdi}.stl", "tooth_{universal}.STL", "upper_FDI0{fdi}.ply", "Ref_Tag=0_FDI={fdi}.obj"]
)
def test_a_folder_of_teeth(tmp_path, pair, name):
    for fdi, tooth in pair.pre.moved(random_pose(len(name))).teeth.items():
        path = tmp_path / name.format(fdi=fdi, universal=UNIVERSAL[fdi])
        write_obj(path, Tooth(tooth.vertices, tooth.faces[:, ::-1])) if path.suffix == ".obj" else write_mesh(
            path, tooth
        )
    (tmp_path / "._11.stl").write_bytes(b"a file that macOS adds")
    assert_same_bite(tmp_path, pair)


@pytest.mark.integration
@pytest.mark.parametrize(("vertices", "within"), [(100, 1.0), (96_000, 0.1)])
def test_coarse_and_dense_teeth_are_measured_and_serve_as_post(tmp_path, pair, vertices, within):
    teeth = {}
    for fdi, tooth in pair.post.teeth.items():
        dense = tooth.mesh().subdivide_midpoint(3 if fdi % 10 == 1 else 1)
        teeth[fdi] = (
            remeshed(tooth, 200) if vertices == 100 else Tooth(np.array(dense.vertices), np.array(dense.triangles))
        )
    write_pair(tmp_path, Dentition(teeth).moved(pair.post_to_pre), Dentition(teeth), "ply")
    assert_same_bite(tmp_path / "pre", pair, within)
    (case,) = teeth_ops.generate_pairs(tmp_path / "out", post=tmp_path / "post", overjet=6)
    assert json.loads((case / "case.json").read_text())["measures"]["pre"]["overjet"] == pytest.approx(6, abs=0.5)


def test_point_clouds(tmp_path, pair):
    for fdi, tooth in pair.pre.teeth.items():
        o3d.io.write_point_cloud(str(tmp_path / f"{fdi}.ply"), o3d.geometry.PointCloud(tooth.mesh().vertices))
    assert_same_bite(tmp_path, pair)


def test_teeth_with_roots_are_measured_by_their_crowns(tmp_path, pair):
    for fdi, tooth in pair.pre.teeth.items():
        base = np.clip(-occlusal_sign(fdi) * tooth.normals()[:, 2] - 0.5, 0, None)
        write_mesh(
            tmp_path / f"{fdi}.ply",
            Tooth(tooth.vertices - np.outer(base, (0, 0, 28 * occlusal_sign(fdi))), tooth.faces),
        )
    assert_same_bite(tmp_path, pair, within=0.4)


@pytest.mark.parametrize("per_face", [False, True])
@pytest.mark.integration
def test_teeth3ds_with_its_jaws_apart(tmp_path, tmp_path_factory, pair, per_face):
    for jaw in ("upper", "lower"):
        mesh, labels = joined(pair.post.jaw(jaw == "upper").moved(random_pose(len(jaw) + (jaw == "upper"))))
        labels[:3] = 11 if jaw == "upper" else 41  # a stray face
        path = tmp_path / jaw / "P1" / f"P1_{jaw}.obj"
        write_obj(path, mesh)
        path.with_suffix(".json").write_text(
            json.dumps({"labels": (labels[mesh.faces[:, 0]] if per_face else labels).tolist()})
        )
    found = teeth_ops.measure_dentition(tmp_path)
    assert found["bite_estimated"] and found["bolton_anterior"] == pytest.approx(
        pair.measures["post"]["bolton_anterior"], abs=0.3
    )
    assert_trains(tmp_path, tmp_path_factory)


@pytest.mark.parametrize("array", ["Label", "UniversalID"])
@pytest.mark.integration
def test_vtk_jaws(tmp_path, tmp_path_factory, pair, array):
    from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOLegacy, vtkIOXML
    from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray

    for name, arch in zip(("case_upper", "case_lower"), ARCHES, strict=True):
        mesh, labels = joined(pair.post.only(arch))
        data, points, cells = (
            vtkCommonDataModel.vtkPolyData(),
            vtkCommonCore.vtkPoints(),
            vtkCommonDataModel.vtkCellArray(),
        )
        points.SetData(numpy_to_vtk(mesh.vertices, deep=True))
        cells.SetData(3, numpy_to_vtkIdTypeArray(mesh.faces.ravel().astype(np.int64), deep=True))
        data.SetPoints(points)
        data.SetPolys(cells)
        by_face = array == "Label"
        ids = (
            [fdi and arch.index(fdi) for fdi in labels[mesh.faces[:, 0]]]
            if by_face
            else [UNIVERSAL.get(fdi, 33) for fdi in labels]
        )
        values = numpy_to_vtk(np.array(ids, np.int32), deep=True)
        values.SetName(array)
        (data.GetCellData() if by_face else data.GetPointData()).AddArray(values)
        writer = vtkIOXML.vtkXMLPolyDataWriter() if by_face else vtkIOLegacy.vtkPolyDataWriter()
        writer.SetFileName(str(tmp_path / f"{name}.{'vtp' if by_face else 'vtk'}"))
        writer.SetInputData(data)
        writer.Write()
    assert_same_bite(tmp_path, pair, state="post")
    assert_trains(tmp_path, tmp_path_factory)


def test_the_orthodontic_sets_layout_trains_with_its_quirks(tmp_path, pair):
    """Open crowns, other meshes and poses in each state, an extraction, a byte order mark and a loose split file."""

    def scanned(state, triangles, seed):
        crowns = {fdi: remeshed(state[fdi], triangles) for fdi in state.numbers if fdi % 10 in (1, 4, 6)}
        visible = {
            fdi: (occlusal_sign(fdi) * crown.normals()[:, 2] > -0.8)[crown.faces].all(1)
            for fdi, crown in crowns.items()
        }
        return Dentition({fdi: crown.part(visible[fdi]) for fdi, crown in crowns.items()}).moved(random_pose(seed))

    write_pair(
        tmp_path / "set" / "001", scanned(pair.pre, 1500, 0), scanned(pair.post.without([14]), 1200, 1), "zenodo"
    )
    labels = tmp_path / "set" / "001" / "ori" / "U_Ori.json"
    labels.write_text(labels.read_text(), "utf-8-sig")
    (tmp_path / "split.json").write_text('{"train": ["001"], "test": ["absent"]}')
    settings = {"train#style#steps": 1, "train#style#batch_size": 2}
    model = teeth_ops.train_pairs(
        tmp_path / "set", tmp_path / "model", stage="style", split=tmp_path / "split.json", settings=settings
    )
    assert json.loads((model / "model.json").read_text())["split"] == {"train": ["001"], "val": [], "test": []}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path, tooth: path.write_bytes(b""), "empty or damaged"),
        (lambda path, tooth: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path, tooth: write_mesh(path, Tooth(tooth.vertices / 1000, tooth.faces)), "millimetres"),
        (lambda path, tooth: write_mesh(path, Tooth(tooth.vertices * np.nan, tooth.faces)), "finite"),
        (lambda path, tooth: write_mesh(path.with_name("tooth_11.ply"), tooth), "a second 11"),
    ],
)
def test_a_bad_mesh_is_named(tmp_path, pair, damage, message):
    write_pair(tmp_path, pair.pre, pair.post, "ply")
    damage(tmp_path / "pre" / "11.ply", pair.pre[11])
    with pytest.raises(InputError, match=rf"11\.ply.*{message}"):
        read_dentition(tmp_path / "pre")


def test_wrong_numbers_are_noticed(tmp_path, pair):
    for fdi, other in zip(pair.pre.numbers, np.random.default_rng(0).permutation(pair.pre.numbers), strict=True):
        write_mesh(tmp_path / f"{other}.ply", pair.pre[fdi])
    with pytest.raises(InputError, match="on an arch"):
        read_dentition(tmp_path)


def test_arrays_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "case.npz", before_pts=np.array([{}], object))
    with pytest.raises(InputError, match="plain arrays"):
        find_cases(tmp_path)[0].read()


def test_check_lists_every_bad_case_and_shows_the_rest(tmp_path, pair):
    write_pair(tmp_path / "set" / "good", pair.pre, pair.post, "npz")
    for name in ("empty", "text"):
        (tmp_path / "set" / f"{name}.npz").write_text(name[4:])
    with pytest.raises(InputError, match=r"(?s)2 of 3.*empty\.npz.*text\.npz"):
        teeth_ops.check_pairs(tmp_path / "set", tmp_path)
    assert (tmp_path / "contact_sheet.png").stat().st_size > 5000
