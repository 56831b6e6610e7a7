"""The wavelet denoiser's training step (Tooth-Diffusion, section 3.4)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from teeth_ops.losses import MaskedWaveletLoss
from teeth_ops.networks import WaveletUNet
from teeth_ops.networks.haar import haar, inverse_haar
from teeth_ops.pictures.scans import grey
from teeth_ops.pictures.sheet import sheet
from teeth_ops.training.objective import Batch, Objective


class WaveletDiffusion(Objective):
    """Time steps are drawn as T·(1 - u^`bias`). Above 1, that favours the noisy ones, which few-step sampling uses."""

    network: WaveletUNet

    def __init__(
        self, network: WaveletUNet, loss: MaskedWaveletLoss, bias: float = 1.0, mask_weight: float = 0.1
    ) -> None:
        super().__init__()
        self.network, self.loss, self.bias, self.mask_weight = network, loss, bias, mask_weight

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        scheduler, device = self.network.scheduler, batch["target"].device
        clean = haar(batch["target"])
        timesteps = (
            (1 - torch.rand(len(clean), device=device) ** self.bias) * (scheduler.num_train_timesteps - 0.001)
        ).long()
        noisy = scheduler.add_noise(clean, torch.randn_like(clean), timesteps)
        bands = self.network(noisy, timesteps, batch["condition"], batch["presence"])
        with torch.autocast(device.type, enabled=False):
            if not self.network.guided:
                return {"loss": self.loss(bands, clean, batch["teeth"])}
            # Outside its zone an edit keeps the scan, so what the network draws there does not count.
            counts = batch["zone"] * batch["weight"].sqrt()[:, None, None, None, None]
            image = self.loss(torch.lerp(clean, bands[:, :8], counts), clean, batch["teeth"])
            mask = F.binary_cross_entropy_with_logits(inverse_haar(bands[:, 8:]), batch["added"])
            return {"loss": image + self.mask_weight * mask, "image": image, "mask": mask}

    def picture(self, batch: Batch) -> np.ndarray:
        made = self.network.draw(batch["condition"], batch["presence"], 2, batch.get("zone"))[0]
        volumes = {"scan": batch["condition"], "made": made, "true": batch["target"]}
        rows = [
            [(name, grey(case[0, :, case.shape[2] // 2].cpu().numpy().T[::-1])) for case in volume[:4]]
            for name, volume in volumes.items()
        ]
        return np.array(sheet(rows, dark=True))
