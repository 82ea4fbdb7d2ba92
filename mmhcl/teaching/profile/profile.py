"""What a profile holds, what it says of a place, and what it belongs to."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmhcl.errors import InputError
from mmhcl.io.wording import abridge
from mmhcl.priors import Prior
from mmhcl.teaching.candidates.site_look import SiteLook
from mmhcl.teaching.probes import limited, patch_odds
from mmhcl.views import Window

PRIOR_TOLERANCE = 0.05  # of a signature's size; a GPU rounds by far less


@dataclass(frozen=True)
class Profile:
    """Statistics of a whole site. docs/profile.md says what they reveal."""

    classes: Sequence[str]
    prior: str  # its name, for messages
    weights: str  # the :func:`weights_digest` of the checkpoint
    accuracy: float | None  # that checkpoint's mIoU at the site; None if there were no labels
    images: int  # that were measured
    look: SiteLook
    weight: Tensor  # (C, D), of the probe on the prior's features
    bias: Tensor  # (C,)
    trust: Tensor  # (C,) from 0 to 1, by images that the probe was not fitted on
    shares: Tensor  # (C,) of the pixels
    sizes: Tensor  # (C,) the thickness of each class's objects, in pixels
    mean: Tensor  # (D,) of the prior's features
    signature: Tensor  # (D,) the :func:`prior_signature`

    def to(self, device: torch.device) -> 'Profile':
        tensors = (field.name for field in fields(self) if field.type is Tensor)
        return replace(self, **{name: getattr(self, name).to(device) for name in tensors})

    def logits(self, features: Tensor) -> Tensor:
        """(C, h, w), of the prior's (D, h, w) features."""
        return F.conv2d(features[None], self.weight[..., None, None], self.bias)[0]

    def advise(self, probabilities: Tensor, logits: Tensor) -> Tensor:
        """A teacher's (N, C, h, w) probabilities, joined with the probe's coarser ``logits``."""
        # Both have learnt how common each class is at the site, which must count only once.
        common = self.shares.clamp_min(1e-4).log()[:, None, None] / 2
        odds = limited(patch_odds(logits, probabilities) - common, probabilities, self.trust)
        return (probabilities.clamp_min(1e-12).log() + odds).softmax(1)

    def kinship(self, mean: Tensor) -> float:
        """How alike the prior finds the site and images with these mean features, in percent."""
        return 100 * float(torch.cosine_similarity(self.mean, mean, 0))

    def check_model(self, path: object, classes: Sequence[str], bands: int) -> None:
        if list(classes) != list(self.classes):
            raise InputError(
                f'The profile {path} is of other classes, or of another order: it has '
                f'{abridge(self.classes, 20)}, and the model has {abridge(classes, 20)}.'
            )
        if (own := len(self.look.levels)) != bands:
            raise InputError(f'The profile {path} is of images with {own} bands, not {bands}.')

    def check_prior(self, path: object, prior: Prior | None, device: torch.device) -> None:
        """Stop unless a loaded ``prior`` sees as the profile's did."""
        advice = f'It needs {self.prior}, with the same weights: name that with --prior.'
        if prior is None:
            raise InputError(f'The profile {path} is of no use without a prior. {advice}')
        found, own = prior_signature(prior, len(self.look.levels), device), self.signature.cpu()
        if found.shape != own.shape or not (found - own).norm() <= PRIOR_TOLERANCE * own.norm():
            raise InputError(f'The profile {path} is of another prior than {prior}. {advice}')


@torch.no_grad()
def prior_signature(prior: Prior, bands: int, device: torch.device) -> Tensor:
    """Its mean features of a fixed pattern, which tell it by what it does and not by its name."""
    ramp = torch.arange(64, device=device)
    image = torch.stack([torch.outer(ramp + 7 * band, ramp) % 256 for band in range(bands)]).byte()
    window = Window(image, torch.ones_like(image[0], dtype=torch.bool), -1)
    return prior(window).float().mean((1, 2)).cpu()


def weights_digest(segmentor: nn.Module) -> str:
    """The same for a checkpoint with or without its optimiser's state."""
    digest = hashlib.sha256()
    for parameter in segmentor.parameters():
        digest.update(parameter.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()
