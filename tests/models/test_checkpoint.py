import argparse
import hashlib
import os
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import torch
from mmengine import Config, MessageHub
from mmseg.registry import MODELS

from mmhcl.errors import InputError
from mmhcl.io.checkpoint import file_sha256, load_strictly, read_checkpoint
from tests.helpers import tiny_model_cfg


def build(seed=0, **options):
    torch.manual_seed(seed)
    return MODELS.build(Config(dict(_scope_='mmseg', **tiny_model_cfg(**options))).to_dict())


@pytest.fixture(scope='module')
def weights():
    return build(seed=1).state_dict()


@pytest.fixture
def path(tmp_path):
    return tmp_path / 'source.pth'


def assert_loads(path, expected):
    model = build()
    meta = load_strictly(model, path)
    for key, value in model.state_dict().items():
        assert torch.equal(value, expected[key].to(value.dtype)), key
    return meta


@pytest.mark.parametrize('as_zip', [True, False])
def test_full_mmengine_checkpoint(path, weights, as_zip):
    hub = MessageHub('checkpoint')
    hub.update_scalar('train/loss', 0.5)
    meta = dict(
        dataset_meta=dict(classes=('a', 'é'), palette=np.array([[1, 2, 3], [4, 5, 6]], order='F')),
        CLASSES=np.array(['sky', 'road']),
        seed=np.int64(7),
        nothing=np.zeros(0),
        options=argparse.Namespace(lr=1),
    )
    optimizer = torch.optim.Adam(build().parameters()).state_dict()
    content = dict(state_dict=weights, meta=meta, message_hub=hub.state_dict(), optimizer=optimizer)
    torch.save(content, path, _use_new_zipfile_serialization=as_zip)
    meta = assert_loads(path, weights)
    assert meta == dict(
        dataset_meta=dict(classes=('a', 'é'), palette=[[1, 2, 3], [4, 5, 6]]),
        CLASSES=['sky', 'road'],
        seed=7,
        nothing=[],
        options=None,
    )
    torch.save(meta, path)
    assert torch.load(path, weights_only=True) == meta


def within_backbone(weights, wrapper):
    return {k.replace('backbone.', f'backbone.{wrapper}.'): v for k, v in weights.items()}


FORMS = {
    'bare': lambda weights: weights,
    'no meta': lambda weights: dict(state_dict=weights),
    'under model': lambda weights: dict(model=weights, epoch=3),
    'module': lambda weights: {f'module.{key}': value for key, value in weights.items()},
    'compiled': lambda weights: {f'module._orig_mod.{k}': v for k, v in weights.items()},
    'compiled in part': lambda weights: within_backbone(weights, '_orig_mod'),
    'parallel in part': lambda weights: within_backbone(weights, 'module'),
    'parameters': lambda weights: {k: torch.nn.Parameter(v, False) for k, v in weights.items()},
    'no counters': lambda weights: {k: v for k, v in weights.items() if 'num_batches' not in k},
}


@pytest.mark.parametrize('form', FORMS)
def test_forms(path, weights, form):
    torch.save(FORMS[form](weights), path)
    assert assert_loads(path, weights) == {}


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
def test_half_precision(path, weights, dtype):
    halved = {key: value.to(dtype) for key, value in weights.items()}
    torch.save(halved, path)
    assert_loads(path, halved)


def test_a_model_may_wrap_a_part_that_the_file_does_not(path, weights):
    torch.save(weights, path)
    model = build()
    model.backbone = torch.nn.ModuleDict(dict(_orig_mod=model.backbone))
    load_strictly(model, path)
    assert torch.equal(model.backbone._orig_mod.conv1.weight, weights['backbone.conv1.weight'])


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
def test_a_cast_of_every_tensor_spoils_no_counter_index_or_mask(path, dtype):
    model = torch.nn.BatchNorm2d(2)
    model.register_buffer('index', torch.arange(5000))
    model.register_buffer('mask', torch.tensor([0, -(2.0**30)]))
    saved = dict(num_batches_tracked=torch.tensor(160_000), weight=torch.tensor([0.5, 3]))
    torch.save({key: value.to(dtype) for key, value in (model.state_dict() | saved).items()}, path)
    load_strictly(model, path)
    assert model.weight.tolist() == [0.5, 3] and model.num_batches_tracked >= 0
    assert model.index.tolist() == list(range(5000)) and model.mask.tolist() == [0, -(2**30)]


@pytest.mark.parametrize('name', ['model.safetensors', 'renamed.pth'])
def test_safetensors(tmp_path, weights, name):
    pytest.importorskip('safetensors.torch').save_file(dict(weights), tmp_path / name)
    assert_loads(tmp_path / name, weights)


class Call:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize('as_zip', [True, False])
def test_code_in_the_file_never_runs(tmp_path, path, weights, as_zip):
    marker = tmp_path / 'ran'
    make = Call(os.mkdir, str(marker))
    calls = [
        make,
        Call(eval, f'open({str(marker)!r}, "w")'),
        Call(torch.storage._load_from_bytes, pickle.dumps(make)),
        Call(torch._tensor._rebuild_from_type_v2, os.mkdir, torch.Tensor, (str(marker),), {}),
        np.array([make], dtype=object),
    ]
    content = dict(state_dict=weights, meta=dict(calls=calls))
    torch.save(content, path, _use_new_zipfile_serialization=as_zip)
    assert assert_loads(path, weights) == dict(calls=[None, None, None, None, [None]])
    path.write_bytes(pickle.dumps(make))
    with pytest.raises(InputError, match='damaged'):
        read_checkpoint(path)
    assert not marker.exists()


def test_programs_are_refused(path):
    torch.save(torch.nn.Linear(1, 1), path)
    with pytest.raises(InputError, match='no state dict'):
        read_checkpoint(path)
    torch.jit.trace(torch.nn.Linear(1, 1), torch.zeros(1)).save(str(path))
    with pytest.raises(InputError, match='TorchScript'):
        read_checkpoint(path)


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        (None, 'does not exist'),
        (b'', 'empty'),
        (b'<html>Not found</html>', 'did not write it'),
        (b'version https://git-lfs.github.com/spec/v1', 'git lfs pull'),
    ],
)
def test_not_a_checkpoint(path, content, message):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f'source.pth.*{message}'):
        read_checkpoint(path)


@pytest.mark.parametrize('as_zip', [True, False])
def test_any_truncation_is_refused(path, weights, as_zip):
    torch.save(weights, path, _use_new_zipfile_serialization=as_zip)
    data = path.read_bytes()
    for length in random.Random(0).sample(range(len(data)), 12):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match='damaged'):
            read_checkpoint(path)


def test_damage_inside_the_weights_is_refused(path, weights):
    torch.save(weights, path)
    stored = weights['decode_head.conv_seg.weight'].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(stored, bytes(len(stored))))
    with pytest.raises(InputError, match='damaged'):
        read_checkpoint(path)


def test_misfits_are_named(path, weights):
    torch.save(weights, path)
    with pytest.raises(InputError, match=r'conv_seg.bias is \(3,\) in the file, \(5,\) in the mo'):
        load_strictly(build(num_classes=5), path)

    changed = {**weights, 'neck.weight': torch.zeros(1)}
    del changed['backbone.bn1.running_var']
    torch.save(changed, path)
    message = 'missing: backbone.bn1.running_var\n  not in the model: neck.weight\n'
    with pytest.raises(InputError, match=message):
        load_strictly(build(), path)

    torch.save({f'student.{key}': value for key, value in weights.items()}, path)
    with pytest.raises(InputError, match="prefix 'student.'"):
        load_strictly(build(), path)


@pytest.mark.parametrize('value', [float('nan'), float('inf')])
def test_non_finite_weights_are_refused(path, weights, value):
    torch.save({**weights, 'backbone.bn1.running_var': torch.full((8,), value)}, path)
    with pytest.raises(InputError, match='infinite values in backbone.bn1.running_var'):
        load_strictly(build(), path)


def test_an_attention_mask_keeps_its_infinities(path):
    model = torch.nn.Module()
    model.register_buffer('mask', torch.tensor([0.0, float('-inf')]))
    torch.save(dict(mask=torch.tensor([1.0, float('-inf')])), path)
    load_strictly(model, path)
    assert model.mask.tolist() == [1.0, float('-inf')]


def test_file_sha256(path):
    data = random.Random(0).randbytes(600_000)
    path.write_bytes(data)
    assert file_sha256(path) == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize(
    'claim',
    [
        pickle.NONE + pickle.LONG_BINPUT + (1 << 24).to_bytes(4, 'little'),
        pickle.BYTEARRAY8 + (1 << 28).to_bytes(8, 'little'),
    ],
    ids=['memo', 'bytearray'],
)
def test_a_size_that_a_damaged_file_claims_is_not_allocated(path, claim):
    frame = pickle.FRAME + (len(claim) + 2).to_bytes(8, 'little')
    path.write_bytes(pickle.PROTO + b'\x05' + frame + claim + pickle.NONE + pickle.STOP)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match='source.pth'):
            read_checkpoint(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()
