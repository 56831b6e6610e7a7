import numpy as np
import pytest
import torch
from monai.metrics import DiceMetric
from monai.networks.nets import resnet18, resnet50
from safetensors.torch import save_file
from scipy import linalg, ndimage
from scipy.spatial.transform import Rotation
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from teeth_ops import InputError, metrics
from teeth_ops.metrics.fid import frechet_distance
from teeth_ops.metrics.images import dice


def scored(metric, *batches, **more):
    """One case at a time, as an evaluator would call it."""
    for case in range(len(batches[0])):
        rows = slice(case, case + 1)
        metric(*(torch.tensor(b[rows]) for b in batches), **{key: torch.tensor(b[rows]) for key, b in more.items()})
    return metric.aggregate().item()


def test_arrangement_scores_match_naive_loops():
    rng = np.random.default_rng(0)
    start, mask = rng.normal(0, 3, (2, 6, 20, 3)), np.array([[1, 1, 0, 1, 1, 1], [0, 1, 1, 0, 1, 1]], bool)
    true, turns = start + rng.normal(size=(2, 6, 1, 3)), Rotation.random(12, rng=rng)
    made = true @ turns.as_matrix().reshape(2, 6, 3, 3).mT + 1
    expected = []
    for case, there in enumerate(mask):
        a, b, s = made[case, there], true[case, there], start[case, there]
        flat_a, flat_b = (x.reshape(-1, 3) - x.mean((0, 1)) for x in (a, b))
        aligned = Rotation.align_vectors(flat_b, flat_a)[0].apply(flat_a)
        cosines = [np.vdot(u, v) / np.linalg.norm(u) / np.linalg.norm(v) for u, v in zip(a - s, b - s, strict=True)]
        angles = np.degrees(turns.magnitude()).reshape(2, 6)[case, there]
        distances = (np.linalg.norm(offsets, axis=-1).mean() for offsets in (a - b, aligned - flat_b))
        expected.append([*distances, angles.mean(), np.mean(cosines)])
    kinds = (metrics.ADDMetric, metrics.PAADDMetric, metrics.RotationErrorMetric)
    found = [scored(kind(), made, true, mask=mask) for kind in kinds]
    found.append(scored(metrics.CSAMetric(), made, true, mask=mask, start=start))
    assert found == pytest.approx(np.mean(expected, axis=0), rel=1e-4)


def test_image_scores_match_scikit_image_and_monai():
    rng = np.random.default_rng(0)
    true = 5 * ndimage.gaussian_filter(rng.normal(size=(20, 22, 24)), 1.5)
    image, mask = 0.8 * true + rng.normal(0, 0.1, true.shape), true > 0.1
    batches, inside = (image[None, None], true[None, None]), mask[None, None]
    similarity = structural_similarity(image, true, data_range=2, full=True)[1]
    assert scored(metrics.MaskedSSIMMetric(), *batches, mask=inside) == pytest.approx(similarity[mask].mean(), rel=1e-5)
    assert scored(metrics.MaskedPSNRMetric(), *batches, mask=inside) == pytest.approx(
        peak_signal_noise_ratio(true[mask], image[mask], data_range=2), rel=1e-5
    )
    assert dice(image > 0.1, mask) == pytest.approx(scored(DiceMetric(), batches[0] > 0.1, inside), rel=1e-5)


def test_the_frechet_distance_matches_scipy():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(60, 8)) @ rng.normal(size=(8, 8)), rng.normal(1, 2, (40, 8))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected, rel=1e-6)


def test_fid_takes_its_network_from_a_file_and_tells_sets_apart(tmp_path):
    torch.manual_seed(0)
    save_file(resnet18(spatial_dims=2, bias_downsample=False).state_dict(), tmp_path / "flat.safetensors")
    deep = resnet50(n_input_channels=1, bias_downsample=False).state_dict()
    torch.save({"state_dict": {f"module.{key}": value for key, value in deep.items()}}, tmp_path / "deep.pth")
    a, b = 0.3 * torch.randn(2, 4, 1, 16, 16, 16)
    for fid in (metrics.ThreePlaneFID(tmp_path / "flat.safetensors"), metrics.MedicalNetFID(tmp_path / "deep.pth")):
        assert fid(a.cumsum(2).cumsum(3) / 4, b) > 2 * fid(a, b) > 0
    with pytest.raises(InputError, match="expected the weights of"):
        metrics.ThreePlaneFID(tmp_path / "deep.pth")
