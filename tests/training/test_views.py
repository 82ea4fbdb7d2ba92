import numpy as np
import pytest
import torch
from torch import nn

from mmhcl.norms import PRIOR_COUNT, estimate_statistics, moments
from mmhcl.views import RandomCropView, Window


def ramp(height, width):
    """A window whose two bands are each pixel's row and column."""
    grid = torch.meshgrid(torch.arange(height), torch.arange(width), indexing='ij')
    return Window(torch.stack(grid), torch.ones(height, width, dtype=torch.bool), 0)


@pytest.mark.parametrize('seed', range(8))
def test_an_unscaled_crop_is_a_slice_and_the_rest_is_padding(seed):
    height, width = np.random.default_rng(seed).integers(5, 40, 2).tolist()
    window = ramp(height, width)
    batch = RandomCropView((16, 24), flip=False)([window], [[seed]])
    top, left = batch.images[0, :, 0, 0].round().int().tolist()
    expected = window.image[:, top : top + 16, left : left + 24].float()
    assert batch.valid.sum() == min(height, 16) * min(width, 24)
    torch.testing.assert_close(
        batch.images[0][:, batch.valid[0]], expected.flatten(1), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize('seed', range(8))
def test_coarse_maps_are_cut_where_the_image_is(seed):
    window = ramp(64, 96)
    batch = RandomCropView((32, 32), (0.8, 1.4))([window], [[seed]])
    coarse = nn.functional.avg_pool2d(window.image.float(), 2)
    expected = nn.functional.avg_pool2d(batch.images, 4)
    torch.testing.assert_close(batch.cut([coarse], (8, 8)), expected, atol=0.2, rtol=0)


def test_a_place_that_touches_a_masked_pixel_is_invalid():
    window = ramp(8, 8)
    window.valid[3, 4] = False
    batch = RandomCropView((8, 8), flip=False)([window], [[0]])
    assert batch.valid_at((2, 2))[0].tolist() == [[True, False], [True, True]]


@pytest.mark.parametrize('amount', [0.3, 1.0])
def test_statistics_come_from_valid_pixels_only(amount):
    images = 3 + 2 * torch.randn(4, 2, 8, 8, generator=torch.Generator().manual_seed(0))
    valid = torch.ones(4, 8, 8, dtype=torch.bool)
    images[..., 5:], valid[..., 5:] = 1000, False
    layer = nn.BatchNorm2d(2)
    estimate_statistics(layer, zip(images.split(2), valid.split(2), strict=True), amount)
    stock = nn.BatchNorm2d(2, momentum=None)
    for batch in images[..., :5].split(2):
        stock(batch)
    mean, variance = stock.running_mean, stock.running_var
    weight = amount * 160 / (160 + PRIOR_COUNT)
    torch.testing.assert_close(layer.running_mean, weight * mean)
    torch.testing.assert_close(layer.running_var, 1 + weight * (variance - 1))


@pytest.mark.parametrize('layout', [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize('kind', ['whole', 'masked', 'tokens'])
def test_moments_and_their_gradients_are_those_of_the_valid_values(kind, layout):
    torch.manual_seed(0)
    inputs = (3 + torch.randn(2, 4, 5, 6)).contiguous(memory_format=layout).requires_grad_()
    valid, mix = torch.rand(2, 5, 6) < (1 if kind == 'whole' else 0.6), torch.randn(2, 4)
    values = inputs.movedim(1, -1)[valid | (kind == 'tokens')]
    count, *found = moments(inputs.flatten(2) if kind == 'tokens' else inputs, valid)
    found, expected = torch.stack(found), torch.stack([values.mean(0), values.var(0, False)])
    assert count == len(values)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(one, inputs, mix) for one in (found, expected))
    )
