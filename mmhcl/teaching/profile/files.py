"""A profile's file: safetensors, which holds no code, with the other facts as JSON in its head."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path

from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.io.atomic import atomic_path
from mmhcl.io.wording import cause
from mmhcl.teaching.candidates.site_look import SiteLook

from .profile import Profile

FORMAT_VERSION = 1
TENSORS = [field.name for field in fields(Profile) if field.type is Tensor]


def write_profile(path: Path, profile: Profile) -> None:
    from safetensors.torch import save

    facts = asdict(profile)
    tensors = {name: facts.pop(name).float().cpu().contiguous() for name in TENSORS}
    text = json.dumps(facts)
    head = dict(mmhcl_profile=str(FORMAT_VERSION), facts=text, checksum=_checksum(text, tensors))
    with atomic_path(path) as scratch:
        scratch.write_bytes(save(tensors, head))


def read_profile(path: Path) -> Profile:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, 'pt') as file:
            head = file.metadata() or {}
            if 'mmhcl_profile' not in head:
                raise InputError(f'{path} is no profile. Make one with mmhcl profile.')
            if int(head['mmhcl_profile']) > FORMAT_VERSION:
                raise InputError(f'The profile {path} is from a newer mmhcl. Upgrade mmhcl.')
            tensors = {name: file.get_tensor(name) for name in TENSORS}
        if head['checksum'] != _checksum(head['facts'], tensors):
            raise ValueError('its checksum is wrong')
        facts = json.loads(head['facts'])
        return Profile(**{**facts, 'look': SiteLook(**facts['look'])}, **tensors)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f'Cannot read the profile {path}: {cause(error)}') from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'{path} is damaged, or is no profile: {cause(error)}') from error


def _checksum(facts: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(facts.encode())
    for tensor in tensors.values():
        digest.update(f'{tensor.dtype}{tuple(tensor.shape)}'.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()[:16]
