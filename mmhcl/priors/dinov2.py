"""DINOv2 (Oquab et al., 2023), as the transformers package implements it."""

import importlib.util
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.io.wording import abridge, cause, tell
from mmhcl.views import Window

from .base import Prior, PriorUnavailable

FILES = ('config.json', 'model.safetensors')  # neither can hold code
# The decision was measured with these very weights.
REVISIONS = {'facebook/dinov2-small': 'ed25f3a31f01632728cabb09d1542f84ab7b0056'}
CLASSES = dict(dinov2='Dinov2', dinov2_with_registers='Dinov2WithRegisters')
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PIXELS_PER_PATCH, MIN_PATCHES = 128, 256
PATIENCE = 8  # seconds that the hub may take to answer at all


@MODELS.register_module()
class DINOv2Prior(Prior):
    """The last layer's patch features.

    Args:
        name: A Hugging Face name, or a folder with ``config.json`` and ``model.safetensors``.
        revision: The commit to take from the hub: by default a pinned one, or else the latest.
        max_patches: The most patches that a window is cut into.
        optional: Whether a run goes on without it where it can't be had.
    """

    def __init__(
        self,
        name: str = 'facebook/dinov2-small',
        revision: str | None = None,
        max_patches: int = 1024,
        optional: bool = False,
    ) -> None:
        self.name, self.revision = name, revision or REVISIONS.get(name)
        self.max_patches, self.optional = max_patches, optional

    def __str__(self) -> str:
        return self.name

    def pin(self) -> dict:
        self.load(torch.device('cpu'))
        return dict(revision=self.revision)

    def load(self, device: torch.device) -> None:
        try:
            if importlib.util.find_spec('transformers') is None:
                raise ImportError('the transformers package is missing; install mmhcl with [prior]')
            self.model = _read(self._folder()).to(device).eval()
        except Exception as error:  # the hub and the loader raise many kinds
            raise PriorUnavailable(f'Cannot load the prior {self.name}: {cause(error)}') from error

    def __call__(self, window: Window) -> Tensor:
        return self._encode([window])[0]

    def batch(self, windows: Sequence[Window]) -> Sequence[Tensor]:
        # A CPU gains nothing from a batch, and a subclass may encode a window in its own way.
        if windows[0].image.is_cpu or type(self).__call__ is not DINOv2Prior.__call__:
            return super().batch(windows)
        return self._encode(windows).unbind()

    @torch.no_grad()
    def _encode(self, windows: Sequence[Window]) -> Tensor:
        shape, side = windows[0].valid.shape, self.model.config.patch_size
        count = min(max(shape.numel() / PIXELS_PER_PATCH, MIN_PATCHES), self.max_patches)
        grid = [max(round(length * math.sqrt(count / shape.numel())), 1) for length in shape]
        size, pictures = [side * length for length in grid], list(map(self.picture, windows))
        pixels = F.interpolate(torch.stack(pictures), size, mode='bicubic', antialias=True)
        mean, std = (pixels.new_tensor(values)[:, None, None] for values in (MEAN, STD))
        tokens = self.model((pixels - mean) / std).last_hidden_state[:, -math.prod(grid) :]
        return tokens.mT.unflatten(2, grid)

    def _folder(self) -> Path:
        """Where the files are, once they have been downloaded if need be."""
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder
        if folder.is_absolute() or self.name.count('/') != 1:
            raise FileNotFoundError('it is no folder, and no name such as facebook/dinov2-base')
        import huggingface_hub as hub

        # The default is public, so its request carries no token of the user's.
        request: dict = dict(revision=self.revision, token=False if self.optional else None)
        paths = []
        with suppress(FileNotFoundError):
            paths = [
                hub.hf_hub_download(self.name, f, local_files_only=True, **request) for f in FILES
            ]
        if not paths:
            tell(
                f'Downloading the prior {self.name} from Hugging Face, once. Nothing of yours is '
                'sent. --prior none does without it.'
            )
            # A download would retry for minutes where there is no network.
            url = hub.hf_hub_url(self.name, FILES[0], revision=self.revision)
            hub.get_hf_file_metadata(url, token=request['token'], timeout=PATIENCE)
            paths = [hub.hf_hub_download(self.name, file, **request) for file in FILES]
        self.revision = Path(paths[0]).parent.name
        return Path(paths[0]).parent


def _read(folder: Path) -> Any:
    import transformers

    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise FileNotFoundError(f'it has no {" or ".join(missing)}')
    settings = json.loads((folder / FILES[0]).read_bytes())
    if (kind := settings.get('model_type')) not in CLASSES:
        raise ValueError(f'it is a {kind} model, not DINOv2. Register a Prior class for it')
    # Only the architecture's own arguments, since other keys can name code to fetch and run.
    config_class = getattr(transformers, f'{CLASSES[kind]}Config')
    known = config_class().to_diff_dict().keys() - {'transformers_version', 'model_type'}
    config = config_class(**{key: value for key, value in settings.items() if key in known})
    transformers.logging.disable_progress_bar()
    model, report = getattr(transformers, f'{CLASSES[kind]}Model').from_pretrained(
        folder, config=config, use_safetensors=True, output_loading_info=True
    )
    if report['missing_keys']:
        raise ValueError(f'its weights lack {abridge(sorted(report["missing_keys"]))}')
    return model.float()
