"""Decision blocks: from a trial's three vectors to the logits of each being the odd one."""

import torch
from torch import nn

WIDTH = 300
"""The bridge's output. The convolutional block's kernel sizes add up to it."""
FFT_SIZE = 320


class DotHead(nn.Module):
    """An item is odd when the other two have a large dot product."""

    # What training leaves of the random start stays in the space as noise, so start small.
    initial_scale = 0.01

    def forward(self, trials: torch.Tensor) -> torch.Tensor:
        return (trials[:, [1, 0, 0]] * trials[:, [2, 2, 1]]).sum(dim=-1)


class WideConv(nn.Conv2d):
    """`nn.Conv2d` by FFT along the width: for such long kernels, several times as fast."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        height, width = self.kernel_size
        rows = torch.fft.rfft(input, FFT_SIZE).unfold(2, height, self.stride[0]).mT
        kernels = torch.fft.rfft(self.weight, FFT_SIZE).conj()
        spectra = (rows[:, None] * kernels[:, :, None]).sum(dim=(2, 4))
        output: torch.Tensor = torch.fft.irfft(spectra, FFT_SIZE)
        assert self.bias is not None
        return output[..., : input.shape[-1] - width + 1] + self.bias[:, None, None]


class ConvHead(nn.Module):
    """The published block: four convolutions over the three pairs, stacked as 6 x 300."""

    # From a much smaller start it does not leave chance.
    initial_scale = 0.1

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            WideConv(1, 2, (2, 50), stride=(2, 1)),
            nn.ReLU(),
            WideConv(2, 1, (3, 100)),
            nn.ReLU(),
            WideConv(1, 1, (1, 100)),
            nn.ReLU(),
            WideConv(1, 1, (1, 51)),
        )
        # With one filter a layer, a negative bias would switch the whole block off for good.
        for name, values in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(values)

    def forward(self, trials: torch.Tensor) -> torch.Tensor:
        return torch.flatten(self.layers(trials[:, None, [0, 1, 0, 2, 1, 2]]), 1)


HEADS: dict[str, type[DotHead | ConvHead]] = {"dot": DotHead, "conv": ConvHead}
