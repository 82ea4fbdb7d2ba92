"""DINOv2's forward pass, from a folder in Hugging Face's format.

The transformers package would do this too, but its releases refuse the older torch that a compiled
mmcv is tied to.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

FILES = ('config.json', 'model.safetensors')  # neither can hold code
KINDS = ('dinov2', 'dinov2_with_registers')


class Encoder:
    """Called on (N, 3, H, W) normalised pictures, it gives (N, D, h, w) patch features."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        from safetensors.torch import load_file

        if missing := [file for file in FILES if not (folder / file).is_file()]:
            raise FileNotFoundError(f'it has no {" or ".join(missing)}')
        settings = json.loads((folder / FILES[0]).read_bytes())
        if (kind := settings.get('model_type')) not in KINDS:
            raise ValueError(f'it is a {kind} model, not DINOv2. Register a Prior class for it')
        if (activation := settings.get('hidden_act', 'gelu')) != 'gelu':
            raise ValueError(f'its activation is {activation}, not gelu')
        self.layers, self.heads = settings['num_hidden_layers'], settings['num_attention_heads']
        self.epsilon, self.has_registers = settings.get('layer_norm_eps', 1e-6), kind == KINDS[1]
        self.weights = {
            name.removeprefix(f'{kind}.'): weight.to(device, torch.float32)
            for name, weight in load_file(folder / FILES[1]).items()
        }
        try:
            self.patch_size = self.weights['embeddings.patch_embeddings.projection.weight'].shape[2]
            self(torch.zeros(1, 3, self.patch_size, self.patch_size, device=device))
        except KeyError as error:
            raise ValueError(f'its weights lack {error}') from error

    def __call__(self, pixels: Tensor) -> Tensor:
        patches = F.conv2d(
            pixels, *self._of('embeddings.patch_embeddings.projection'), self.patch_size
        )
        grid, count = patches.shape[2:], patches.shape[2:].numel()
        positions = self.weights['embeddings.position_embeddings']
        extra = [self.weights['embeddings.cls_token'] + positions[:, :1]]
        extra += [self.weights['embeddings.register_tokens']] if self.has_registers else []
        placed = (patches + self._resized(positions[:, 1:], grid)).flatten(2).mT
        tokens = torch.cat([*(one.expand(len(pixels), -1, -1) for one in extra), placed], 1)
        for layer in (f'encoder.layer.{index}' for index in range(self.layers)):
            for number, part in enumerate((self._attend, self._feed), 1):
                change = part(self._norm(tokens, f'{layer}.norm{number}'), layer)
                tokens = tokens + change * self.weights[f'{layer}.layer_scale{number}.lambda1']
        return self._norm(tokens[:, -count:], 'layernorm').mT.unflatten(2, grid)

    def _resized(self, positions: Tensor, grid: Sequence[int]) -> Tensor:
        square = positions.mT.unflatten(2, [round(positions.shape[1] ** 0.5)] * 2)
        return F.interpolate(square, tuple(grid), mode='bicubic', antialias=self.has_registers)

    def _attend(self, tokens: Tensor, layer: str) -> Tensor:
        queries, keys, values = (
            self._linear(tokens, f'{layer}.attention.attention.{name}')
            .unflatten(2, (self.heads, -1))
            .transpose(1, 2)
            for name in ('query', 'key', 'value')
        )
        mixed = F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        return self._linear(mixed, f'{layer}.attention.output.dense')

    def _feed(self, tokens: Tensor, layer: str) -> Tensor:
        if f'{layer}.mlp.weights_in.weight' in self.weights:  # the giant model's is gated
            gate, values = self._linear(tokens, f'{layer}.mlp.weights_in').chunk(2, -1)
            return self._linear(F.silu(gate) * values, f'{layer}.mlp.weights_out')
        return self._linear(F.gelu(self._linear(tokens, f'{layer}.mlp.fc1')), f'{layer}.mlp.fc2')

    def _linear(self, tokens: Tensor, name: str) -> Tensor:
        return F.linear(tokens, *self._of(name))

    def _norm(self, tokens: Tensor, name: str) -> Tensor:
        return F.layer_norm(tokens, tokens.shape[2:], *self._of(name), self.epsilon)

    def _of(self, name: str) -> tuple[Tensor, Tensor | None]:
        return self.weights[f'{name}.weight'], self.weights.get(f'{name}.bias')
