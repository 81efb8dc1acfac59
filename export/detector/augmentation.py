"""Augmentation of a whole batch on the training device.

Every operation has a fixed shape and reads nothing back from the device, so that a CUDA graph can record it. An image
that does not get an effect gets that effect's neutral parameters.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from probelink.export.detector.data.sample import PART_STRIDE
from probelink.onboard.vision.roi import PAD_LEVEL

# The rows of a label, each an (x, y) pair.
BOX_MIN, BOX_MAX, TILT, VISIBLE_MIN, VISIBLE_MAX = range(5)
_BLUR_MARGIN_PX = 16


class CropBatch(NamedTuple):
    images: Tensor  # (n, 3, side, side) RGB: uint8 as stored, and float from 0 to 1 once augmented
    labels: Tensor  # (n, max drogues, 5, 2) in pixels; zeros where there is no drogue, and NaN for an unknown tilt
    parts: Tensor  # (n, 3, side / PART_STRIDE, side / PART_STRIDE) uint8 coverage of canopy, ribs and coupling
    has_parts: Tensor  # (n,) bool
    is_degraded: Tensor  # (n,) bool: the image has camera effects already


def _sample_uniform(images: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    """One value for each image, shaped to broadcast over it."""
    return low + (high - low) * torch.rand(len(images), channel_count, 1, 1, device=images.device)


def _sample_log_uniform(images: Tensor, low: float, high: float) -> Tensor:
    return _sample_uniform(images, math.log(low), math.log(high)).exp()


def _sample_mask(images: Tensor, probability: float) -> Tensor:
    return _sample_uniform(images, 0, 1) < probability


def _mirror_and_transpose(batch: CropBatch, transpose_probability: float) -> CropBatch:
    """Crops a few images as a frame's edge does, mirrors half left to right, then transposes a fraction."""
    images, labels, parts = batch[:3]
    side = images.shape[-1]
    columns = torch.arange(side, device=images.device)
    edge = torch.where(_sample_mask(images, 0.08), (side * _sample_uniform(images, 0.5, 0.95)).floor(), side)
    images = torch.where(columns < edge, images, PAD_LEVEL / 255)
    parts = parts * (columns[PART_STRIDE // 2 :: PART_STRIDE] < edge)
    x, y = labels.split(1, dim=-1)
    x = torch.cat([x[:, :, :VISIBLE_MIN], x[:, :, VISIBLE_MIN:].minimum(edge)], dim=2)
    box_x, tilt_x, visible_x = x.split([2, 1, 2], dim=2)
    mirrored_x = torch.cat([side - box_x.flip(2), -tilt_x, side - visible_x.flip(2)], dim=2)

    mask = _sample_mask(images, 0.5)
    images, parts = (torch.where(mask, array.flip(3), array) for array in (images, parts))
    labels = torch.cat([torch.where(mask, mirrored_x, x), y], dim=-1)
    mask = _sample_mask(images, transpose_probability)
    images, parts = (torch.where(mask, array.transpose(2, 3), array) for array in (images, parts))
    return batch._replace(images=images, labels=torch.where(mask, labels.flip(3), labels), parts=parts)


def _jitter_colour(images: Tensor) -> Tensor:
    """Hue, saturation, white balance, exposure and gamma. One image in eight becomes monochrome."""
    images = torch.where(_sample_mask(images, 0.15), images.roll(1, dims=1), images)
    grey, is_colour = images.mean(dim=1, keepdim=True), _sample_mask(images, 0.875)
    images = torch.lerp(grey, images, _sample_uniform(images, 0.5, 1.4) * is_colour)
    gain = _sample_uniform(images, 0.7, 1.3) * (1 + _sample_uniform(images, -0.08, 0.08, 3) * is_colour)
    return (images * gain).clamp(0, 1) ** _sample_log_uniform(images, 0.7, 1.4)


def _add_veil(images: Tensor, is_clean: Tensor) -> tuple[Tensor, Tensor]:
    """Fog, glare or overexposure. Also returns the fraction of the contrast that fog leaves."""
    choice, position = _sample_uniform(images, 0, 1), torch.linspace(0, 1, images.shape[-1], device=images.device)
    transmission = torch.where(is_clean & (choice < 0.1), _sample_log_uniform(images, 0.12, 0.7), 1.0)
    x, y = position - _sample_uniform(images, -0.1, 1.1), position[:, None] - _sample_uniform(images, -0.1, 1.1)
    glow = torch.exp(-(x**2 + y**2) / _sample_log_uniform(images, 0.15, 1.5) ** 2) * _sample_uniform(images, 0.3, 0.92)
    glow = glow * (is_clean & (choice > 0.86))
    images = torch.lerp(_sample_uniform(images, 0.5, 0.95), images, transmission)
    # Glare either scatters over the scene, or adds to it and saturates the sensor.
    added = glow * _sample_uniform(images, 0.85, 1.0, 3) * torch.where(choice > 0.93, 1 - images, 0.8)
    return (images + added).clamp(max=1), transmission


def _apply_blur(images: Tensor, size_px: Tensor) -> Tensor:
    """Gaussian, disc (defocus) or linear (motion) blur in proportion to `size_px`, through its transfer function."""
    padded = functional.pad(images, [_BLUR_MARGIN_PX] * 4, mode="replicate")
    side = padded.shape[-1]
    fx, fy = torch.fft.rfftfreq(side, device=images.device), torch.fft.fftfreq(side, device=images.device)[:, None]
    frequency = (fx**2 + fy**2).sqrt()
    sigma_px = (size_px.clamp(max=80) * _sample_log_uniform(images, 0.015, 0.17)).clamp(max=7)
    gaussian = torch.exp(-2 * (torch.pi * sigma_px * frequency) ** 2)
    argument = (4 * torch.pi * sigma_px * frequency).clamp(min=1e-3)
    disc = 2 * torch.special.bessel_j1(argument) / argument
    length_px = (size_px * _sample_log_uniform(images, 0.08, 0.9)).clamp(max=2 * _BLUR_MARGIN_PX)
    direction = _sample_uniform(images, 0, torch.pi) * _sample_mask(images, 0.8)
    motion = torch.sinc(length_px * (fx * direction.cos() + fy * direction.sin()))
    choice = _sample_uniform(images, 0, 1)
    transfer = torch.where(choice < 0.35, gaussian, torch.where(choice < 0.58, disc, motion))
    blurred = torch.fft.irfft2(torch.fft.rfft2(padded) * transfer, (side, side))
    return blurred[..., _BLUR_MARGIN_PX:-_BLUR_MARGIN_PX, _BLUR_MARGIN_PX:-_BLUR_MARGIN_PX]


def _add_sensor_noise(images: Tensor, is_clean: Tensor, contrast: Tensor, size_px: Tensor) -> Tensor:
    """Low light, then white or spatially correlated noise, impulse noise and 8-bit quantisation."""
    is_dark = is_clean & (contrast == 1) & _sample_mask(images, 0.16)
    gain = torch.where(is_dark, _sample_log_uniform(images, 0.06, 0.5), 1.0)
    sigma = gain * contrast * (size_px / 40).clamp(0.3, 1) * _sample_log_uniform(images, 0.015, 0.27)
    sigma = sigma * (is_dark | (is_clean & _sample_mask(images, 0.35)))
    noise = torch.randn_like(images)
    coarse = functional.interpolate(noise[..., ::2, ::2], scale_factor=2.0, mode="bilinear")
    noise = torch.where(_sample_mask(images, 0.35), coarse, noise)
    noise = torch.where(_sample_mask(images, 0.25), 0.7 * noise[:, :1], noise)
    images = images * gain + sigma * noise
    impulse_fraction = _sample_log_uniform(images, 0.002, 0.04) * (is_clean & _sample_mask(images, 0.02))
    draw = torch.rand_like(images[:, :1])
    images = torch.where(draw < impulse_fraction, (draw < impulse_fraction / 2).float(), images)
    return (255 * images.clamp(0, 1)).round() / 255


def augment_batch(batch: CropBatch) -> CropBatch:
    """Applies colour jitter, veils, blur, noise, a frame's edge and the eight symmetries of a square."""
    images, is_clean = _jitter_colour(batch.images.float() / 255), ~batch.is_degraded[:, None, None, None]
    size_px = (batch.labels[:, :1, BOX_MAX] - batch.labels[:, :1, BOX_MIN]).amax(dim=-1)[..., None, None]
    # An image without a drogue gets the same effects as one with, or their strength would reveal its label.
    size_px = torch.where(size_px > 0, size_px, _sample_log_uniform(images, 7, 120))
    images, contrast = _add_veil(images, is_clean)
    images[::2] = torch.where(is_clean[::2], _apply_blur(images[::2], size_px[::2]), images[::2])
    batch = batch._replace(images=_add_sensor_noise(images, is_clean, contrast, size_px))
    return _mirror_and_transpose(_mirror_and_transpose(batch, 1.0), 0.5)
