"""What else stops speech, diffusion and detection models, each cut down from a public bug report."""

import torch
import torch.nn.functional as F
from judge import Case, case
from parts import Apply, ApplyPair, standard_batches
from torch import nn

UNSCRIPTED = ("trace", "dynamo")
IMAGES = (2, 4, 6, 6), (3, 4, 8, 10)


class Synthesizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.decoder = nn.Conv1d(2, 1, 3, padding=1)

    def forward(self, x, durations):
        ends = durations.ceil().cumsum(1)
        frames = torch.arange(ends.max().long()).view(1, 1, -1)
        path = (frames < ends.unsqueeze(2)) & (frames >= (ends - durations.ceil()).unsqueeze(2))
        mean = x @ path.to(x.dtype)
        return self.decoder(mean + 0.5 * torch.randn_like(mean))


@case()
def noise_length_from_durations():
    """Noise and a convolution over a frame count that is the sum of predicted durations."""
    inputs = [(torch.randn(1, 2, n), torch.rand(1, n) * 2 + 0.2) for n in (3, 5)]
    return Case(Synthesizer(), inputs, random=True, draws=500)


def bend_inside_interval(x):
    inside = x.abs() <= 1
    picked = x[inside]
    if picked.min() < -1 or picked.max() > 1:
        raise ValueError("outside the spline's interval")
    y = x.clone()
    y[inside] = picked * picked.abs()
    return y


@case()
def spline_checks_its_domain():
    """A flow step that picks elements by mask, raises on bad values, and writes them back."""
    return Case(Apply(bend_inside_interval), standard_batches((2, 6), (3, 9)))


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(3, 3)
        self.steps, self.kept = torch.tensor([2, 1, 0]), torch.tensor([0.9, 0.7, 0.4])

    def forward(self, x):
        for step in self.steps:
            x = (x - (1 - self.kept[step]) * self.net(x)) / self.kept[step].sqrt()
            if step > 0:
                x = x + 0.3 * torch.randn_like(x)
        return x


@case()
def sampler_branches_on_stored_timestep():
    """A diffusion loop over a stored tensor of timesteps that adds noise on all but the last."""
    return Case(Denoiser(), standard_batches((2, 3), (4, 3)), random=True, draws=500)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.log_std = nn.Linear(4, 2), nn.Parameter(torch.full((2,), -0.5))

    def forward(self, x):
        mean = self.mean(x)
        actions = torch.distributions.Normal(mean, torch.ones_like(mean) * self.log_std.exp())
        action = actions.rsample()
        return action, actions.log_prob(action).sum(1)


@case(*UNSCRIPTED)
def policy_with_log_probability():
    """A Gaussian policy that returns its action and the action's log probability."""
    return Case(Policy(), standard_batches((2, 4), (3, 4)), random=True, draws=500)


class Spectrogram(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(16))

    def forward(self, x):
        return torch.stft(x, 16, 4, window=self.window, return_complex=True).abs().pow(2)


class Waveform(Spectrogram):
    def forward(self, x):
        return torch.istft(torch.complex(x[:, :9], x[:, 9:]), 16, 4, window=self.window)


@case("dynamo")
def istft_vocoder_head():
    """A waveform from predicted real and imaginary parts, over a dynamic frame count."""
    return Case(Waveform(), standard_batches((2, 18, 6), (3, 18, 9)), tolerance=1e-3)


def filter_in_frequency(x):
    spectrum = torch.fft.rfft2(x, norm="ortho")
    return torch.fft.irfft2(torch.complex(spectrum.real.relu(), spectrum.imag), s=x.shape[-2:], norm="ortho")


@case("dynamo")
def rfft2_round_trip():
    """A Fourier unit: rfft2, a change to the spectrum, and irfft2 back to the dynamic size."""
    return Case(Apply(filter_in_frequency), standard_batches(*IMAGES), tolerance=1e-3)


def unproject(x):
    return torch.linalg.inv(x + 4 * torch.eye(3))


@case()
def inverse_of_3x3():
    """The inverse of a batch of camera matrices."""
    return Case(Apply(unproject), standard_batches((2, 3, 3), (4, 3, 3)))


def normalize_graph(x):
    scale = torch.diag(x.abs().sum(1).rsqrt())
    return scale @ x @ scale


@case()
def diag_from_vector():
    """A degree matrix built by torch.diag on a dynamic size."""
    return Case(Apply(normalize_graph), standard_batches((3, 3), (5, 5)))


def find_bins(widths, x):
    return torch.searchsorted(widths.softmax(1).cumsum(1), x.sigmoid())


@case()
def searchsorted_per_row():
    """A spline's bin search with its own knots in each row."""
    return Case(ApplyPair(find_bins), [(torch.randn(n, 5), torch.randn(n, m)) for n, m in ((2, 3), (4, 6))])


def clip_to_quantile(x):
    limit = torch.quantile(x.abs(), 0.8, dim=1, keepdim=True)
    return torch.minimum(x, limit)


@case()
def quantile_threshold():
    """Dynamic thresholding by a quantile over a dynamic axis."""
    return Case(Apply(clip_to_quantile), standard_batches((2, 7), (3, 12)))


def transmittance(x):
    return torch.cumprod(x.sigmoid(), -1)


@case()
def cumprod_dynamic_length():
    """A running product over a dynamic axis."""
    return Case(Apply(transmittance), standard_batches((2, 5), (3, 8)))


class Deformable(nn.Module):
    def __init__(self):
        from torchvision.ops import DeformConv2d

        super().__init__()
        self.steer, self.conv = nn.Conv2d(4, 27, 1), DeformConv2d(4, 3, 3, padding=1)

    def forward(self, x):
        steer = self.steer(x)
        return self.conv(x, steer[:, :18], steer[:, 18:].sigmoid())


@case()
def deformable_convolution():
    """torchvision's modulated deformable convolution."""
    return Case(Deformable(), standard_batches(*IMAGES))


def overlap_patches(x):
    return F.fold(F.unfold(x, 3, padding=1).tanh(), [x.size(2), x.size(3)], 3, padding=1)


@case()
def fold_to_input_size():
    """unfold, then fold back to a dynamic size."""
    return Case(Apply(overlap_patches), standard_batches(*IMAGES))


def warp_volume(x, theta):
    return F.grid_sample(x, F.affine_grid(theta, x.size(), align_corners=False), align_corners=False)


@case()
def affine_grid_sample_volume():
    """A 3-D spatial transformer at the default opset."""
    shapes = (2, 2, 3, 4, 5), (3, 2, 4, 5, 6)
    return Case(
        ApplyPair(warp_volume), [(torch.randn(s), torch.eye(3, 4) + 0.2 * torch.randn(s[0], 3, 4)) for s in shapes]
    )


def keep_in_range(x):
    keep = x > -0.5
    keep &= x < 0.5
    return x * keep


@case()
def mask_and_in_place():
    """`&=` on a boolean mask."""
    return Case(Apply(keep_in_range), standard_batches((2, 4), (3, 4)))


def rank_scores(x):
    return torch.argsort(x.round(), dim=1, descending=True, stable=True)


@case()
def stable_argsort_with_ties():
    """Detection scores ranked so that equal ones keep their order."""
    return Case(Apply(rank_scores), standard_batches((2, 9), (3, 14)))


def pad_clips(short, long):
    return nn.utils.rnn.pad_sequence([short, long], batch_first=True)


@case()
def pad_sequence_dynamic_lengths():
    """Clips of two dynamic lengths in one batch; either can be the longer."""
    return Case(ApplyPair(pad_clips), [(torch.randn(n, 2), torch.randn(m, 2)) for n, m in ((3, 5), (7, 4))])
