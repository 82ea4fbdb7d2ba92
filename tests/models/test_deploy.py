"""The scripts of docs/deploy.md, run as they are printed."""

import importlib.util
import shutil

import cv2
import numpy as np
import pytest

import mmhcl
from tests.helpers import IS_FORK, tiny_model_cfg, write_source
from tests.project.test_docs import examples
from tests.runs import python

IN_MMSEG, EXPORT, RUN_ONNX = examples('deploy.md')
PIPELINE = "test_pipeline = [dict(type='LoadImageFromFile'), dict(type='PackSegInputs')]\n"


def lay_out(folder, config, checkpoint, images):
    """Adapt under the page's names. Returns the mask that ``predict`` gives ``image.png``."""
    (folder / 'model.py').write_text(config.read_text() + PIPELINE)
    image = cv2.resize(cv2.imread(str(images / '0.png')), (256, 192))
    cv2.imwrite(str(folder / 'image.png'), image)
    inputs = folder / 'model.py', checkpoint, images
    adapted = mmhcl.adapt(*inputs, folder / 'adapted', method='tent', iters=1, no_images=True)
    (entry,) = mmhcl.predict(inputs[0], adapted, folder / 'image.png', folder / 'out')['images']
    mask = cv2.imread(entry['mask'], cv2.IMREAD_UNCHANGED)
    assert np.bincount(mask.ravel()).max() < 0.95 * mask.size
    return mask


def test_mmseg_needs_mmhcl_on_mmcv_lite_alone(world, tmp_path):
    expected = lay_out(tmp_path, *world[:3])
    script = IN_MMSEG + "\nimport numpy; numpy.save('classes.npy', classes.numpy())"
    without = python('-c', script.replace('import mmhcl', ''), check=False, cwd=tmp_path)
    if IS_FORK or importlib.util.find_spec('mmcv._ext'):
        assert without.returncode == 0, without.stderr
    else:
        assert "No module named 'mmcv._ext'" in without.stderr
        python('-c', script, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / 'classes.npy'), expected)


@pytest.mark.parametrize('head', ['softmax', 'sigmoid and padded'])
def test_onnx_runtime_gives_the_mask_of_predict(world, tmp_path, monkeypatch, head):
    for package in ('onnxscript', 'onnxruntime'):
        pytest.importorskip(package)
    source = world[:2]
    if head != 'softmax':
        model = tiny_model_cfg(sigmoid=True)
        model['decode_head']['threshold'] = 0.52
        model['data_preprocessor']['test_cfg'] = dict(size_divisor=100)
        source = write_source(tmp_path, model)
    expected = lay_out(tmp_path, *source, world[2])
    monkeypatch.chdir(tmp_path)
    exec(EXPORT, {})
    shutil.rmtree('adapted')
    exec(RUN_ONNX, {})
    assert (cv2.imread('mask.png', cv2.IMREAD_UNCHANGED) == expected).mean() > 0.999
