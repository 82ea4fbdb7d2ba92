"""DINOv2 (Oquab et al., 2023), from the Hugging Face hub or a folder."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.io.wording import cause, tell
from mmhcl.views import Window

from .base import Prior, PriorUnavailable
from .encoder import FILES, Encoder

# The decision was measured with these very weights.
REVISIONS = {'facebook/dinov2-small': 'ed25f3a31f01632728cabb09d1542f84ab7b0056'}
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
            self.model = Encoder(self._folder(), device)
        except Exception as error:  # the hub and the loader raise many kinds
            fault = cause(error) + '. Install mmhcl with [prior]' * isinstance(error, ImportError)
            raise PriorUnavailable(f'Cannot load the prior {self.name}: {fault}') from error

    def __call__(self, window: Window) -> Tensor:
        return self._encode([window])[0]

    def batch(self, windows: Sequence[Window]) -> Sequence[Tensor]:
        # A CPU gains nothing from a batch, and a subclass may encode a window in its own way.
        if windows[0].image.is_cpu or type(self).__call__ is not DINOv2Prior.__call__:
            return super().batch(windows)
        return self._encode(windows).unbind()

    @torch.no_grad()
    def _encode(self, windows: Sequence[Window]) -> Tensor:
        shape, side = windows[0].valid.shape, self.model.patch_size
        count = min(max(shape.numel() / PIXELS_PER_PATCH, MIN_PATCHES), self.max_patches)
        grid = [max(round(length * math.sqrt(count / shape.numel())), 1) for length in shape]
        size, pictures = [side * length for length in grid], list(map(self.picture, windows))
        pixels = F.interpolate(torch.stack(pictures), size, mode='bicubic', antialias=True)
        mean, std = (pixels.new_tensor(values)[:, None, None] for values in (MEAN, STD))
        return self.model((pixels - mean) / std)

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
