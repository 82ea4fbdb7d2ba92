"""The estimate, in mmengine's validation loop."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS, MODELS

from mmhcl.errors import InputError
from mmhcl.io.paths import user_path
from mmhcl.losses.utils import class_logits
from mmhcl.priors import Prior
from mmhcl.recipes import PRIOR
from mmhcl.teaching.profile import read_profile
from mmhcl.views import Window

from .estimator import Estimator
from .reading import Reading, at_grid, expected_areas


@METRICS.register_module()
class EstimatedIoUMetric(BaseMetric):
    """Gives ``estimated_mIoU``, ``estimated_low`` and ``estimated_high``. It reads no labels.

    Args:
        profile: The path of a profile of the source's site, with the model's classes.
        prior: Config of the prior that the profile was made with.
        teaching: ``'own'`` for a model that learns its own labels, and ``'profile'`` for one that
            this profile teaches. Either comes to please the judge, and that is taken off.
    """

    default_prefix = ''

    def __init__(
        self, profile: str, prior: dict = PRIOR, teaching: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if teaching not in (None, 'own', 'profile'):
            raise ValueError(f"teaching must be None, 'own' or 'profile', not {teaching!r}")
        self.path: Path = user_path(profile)
        self.profile, self.teaching = read_profile(self.path), teaching
        self.prior: Prior = MODELS.build(prior)
        self._device: torch.device | None = None

    @torch.no_grad()
    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for image, sample in zip(data_batch['inputs'], data_samples, strict=True):
            classes, scores = sample['pred_sem_seg']['data'], sample['seg_logits']['data']
            if self._device != classes.device:
                self._load(len(image), classes.device)
            # mmseg has put a one-channel head's through its sigmoid.
            logits = class_logits((scores.logit(1e-6) if len(scores) == 1 else scores)[None])[0]
            if len(logits) != len(self.profile.classes):
                raise InputError(f"The profile {self.path} is of other classes than the model's.")
            image = image.to(classes.device)
            window = Window(image, torch.ones_like(image[0], dtype=torch.bool), 0)
            opinion = self.profile.logits(self.prior(window).float())
            belief = self.profile.advise(at_grid(logits).softmax(0)[None], opinion[None])[0]
            predicted = F.one_hot(at_grid(classes, 'nearest-exact')[0].long(), len(logits))
            pixels = belief.new_tensor(classes.numel() / belief[0].numel())
            self.results.append(expected_areas(predicted.movedim(-1, 0).float(), belief, pixels))

    def compute_metrics(self, results: list) -> dict[str, float]:
        areas = dict(glance=np.stack(results))
        estimate = Estimator.shipped('validation')(
            Reading((), np.empty(0), areas, {}, self.teaching)
        )
        return {f'estimated_{key}': value for key, value in estimate._asdict().items()}

    def _load(self, bands: int, device: torch.device) -> None:
        classes = (self.dataset_meta or {}).get('classes') or self.profile.classes
        self.profile.check_model(self.path, classes, bands)
        self.prior.load(device)
        self.profile.check_prior(self.path, self.prior, device)
        self.profile, self._device = self.profile.to(device), device
