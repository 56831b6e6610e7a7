import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scipy import ndimage

from teeth_ops.anatomy.numbering import NUMBERINGS, present_teeth
from teeth_ops.anatomy.tissues import DENTINE_LEVEL
from teeth_ops.transforms import CropAroundTeethd, RandAddRemoveTeethd, RandFlipTeethd, ScaleByTissued, ScanToTensorsd
from teeth_ops.transforms.fill import BALL, fill_cavities


@pytest.fixture(scope="module")
def case(scan):
    return ScaleByTissued()(CropAroundTeethd(margin=6)(ScanToTensorsd()({"scan": scan})))


@pytest.mark.parametrize(("teeth", "speckle"), [((16, 15, 26, 44, 37), 0), ((), 0.0005), ((), 0)])
def test_the_fill_matches_the_whole_volume_one(scan, teeth, speckle):
    mask = np.isin(scan.labels, teeth) | (np.random.default_rng(0).random(scan.labels.shape) < speckle)
    cavity = ndimage.binary_dilation(mask, BALL)
    nearest = ndimage.distance_transform_cdt(cavity, "taxicab", return_distances=False, return_indices=True)
    naive = np.where(cavity, ndimage.gaussian_filter(scan.image[tuple(nearest)].astype(np.float32), 1), scan.image)
    np.testing.assert_allclose(fill_cavities(scan.image, mask), naive, atol=1e-3)


@pytest.mark.parametrize("size", [(64, 64, 64), (200, 90, 160)])
def test_cropping_keeps_teeth_where_they_are_in_space(scan, size):
    labels = CropAroundTeethd(size)(ScanToTensorsd()({"scan": scan}))["label"]
    assert labels.shape == (1, *size)
    points = np.argwhere(np.asarray(labels[0]) >= 11) @ np.array(labels.affine[:3, :3]).T + np.array(
        labels.affine[:3, 3]
    )
    index = scan.grid.indices(points).round().astype(int)
    assert np.array_equal(scan.labels[tuple(index.T)], np.asarray(labels[labels >= 11]))


def test_scaling_ignores_units_and_metal(case):
    image = case["image"] * 700 + 90
    image[0, :3, :3, :3] = 1e6
    scaled = ScaleByTissued()({"image": image, "label": case["label"]})["image"]
    assert (scaled - case["image"]).abs().median() < 0.005
    assert float(scaled[case["label"] >= 11].median()) == pytest.approx(DENTINE_LEVEL, abs=0.05)


def test_flipping_renumbers_as_the_paper_does():
    universal = NUMBERINGS["universal"]
    labels = MetaTensor(torch.tensor(list(universal.values())).reshape(1, 32, 1, 1))
    flipped = RandFlipTeethd(1.0)({"image": labels.float(), "label": labels})
    assert flipped["label"].flatten().tolist() == [universal[17 - t if t <= 16 else 49 - t] for t in range(32, 0, -1)]
    assert flipped["image"].flatten().tolist() == labels.flatten().tolist()[::-1]


def test_examples_add_or_remove_up_to_half_the_teeth(case):
    transform, labels, seen = RandAddRemoveTeethd().set_random_state(1), np.asarray(case["label"][0]), set()
    teeth = set(np.unique(labels[labels >= 11]).tolist())
    for _ in range(7):
        example = transform(case)
        has = {
            key: {
                fdi for fdi in teeth if (example[key][0].numpy() == np.asarray(case["image"][0]))[labels == fdi].any()
            }
            for key in ("condition", "target")
        }
        assert has["target"] == set(present_teeth(example["presence"].numpy()))
        assert min(map(len, has.values())) >= len(teeth) / 2
        seen.add(np.sign(len(has["target"]) - len(has["condition"])))
    assert seen == {-1, 0, 1}


@pytest.mark.parametrize("size", [None, (40, 40, 30), (300, 90, 160)])
def test_cropping_early_changes_nothing(scan, size):
    late, early = (
        CropAroundTeethd(size)(first({"scan": scan})) for first in (ScanToTensorsd(), ScanToTensorsd(0.6, size))
    )
    assert all(torch.equal(late[key], early[key]) for key in ("image", "label"))
    assert torch.allclose(late["image"].affine, early["image"].affine)
