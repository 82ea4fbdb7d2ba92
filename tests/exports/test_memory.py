"""A large COCO file, scored in a process of its own."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.exports.writers import packed_runs, put
from tests.helpers import ROOT, write_source

SCRIPT = """
import itertools, re, sys
from mmhcl.apis.evaluate import Scorer
config, checkpoint, images, labels, limit = sys.argv[1:]
scorer = Scorer(config, [checkpoint], images, labels)
scored = [*itertools.islice(scorer.confusions(), int(limit))]
peak = re.search('VmHWM:(.*)kB', open('/proc/self/status').read())[1]  # ru_maxrss is inherited
print(len(scorer.pairs), len(scored), int(peak) * 1024)
"""


def write_export(folder, count, height):
    """Images twice as wide as high, each with a mask and ten polygons of 50 points."""
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 50, endpoint=False)
    circle, sides = np.c_[np.cos(angles), np.sin(angles)], dict(height=height, width=2 * height)
    first = put(folder / 'images/0.jpg', np.zeros((height, 2 * height, 3), np.uint8))
    road, annotations = packed_runs(np.tri(height, 2 * height, -height // 2, bool)), []
    for number in range(count):
        if number:
            os.link(first, first.with_stem(str(number)))
        annotations.append(dict(image_id=number, category_id=0, segmentation=road))
        for centre in rng.uniform(0, [2, 1], (10, 2)):
            points = height * (centre + rng.uniform(0.03, 0.09, (50, 1)) * circle)
            ids = dict(image_id=number, category_id=number % 2 + 1)
            annotations.append(dict(ids, segmentation=[points.round(2).ravel().tolist()]))
    images = [dict(id=number, file_name=f'{number}.jpg', **sides) for number in range(count)]
    categories = [dict(id=index, name=f'class_{index}') for index in range(3)]
    document = dict(images=images, categories=categories, annotations=annotations)
    return put(folder / 'coco.json', document)


@pytest.mark.skipif(not os.environ.get('MMHCL_SLOW'), reason='set MMHCL_SLOW=1; it takes minutes')
@pytest.mark.parametrize('height, limit', [(1024, 20), (64, 5000)], ids=['large', 'small'])
def test_memory_grows_only_with_the_file(height, limit, tmp_path):
    """All the labels are painted. Large images are slow to predict, so only some are scored."""
    steps = dict(LoadImageFromFile={}, Resize=dict(scale=(64, 32)), PackSegInputs={})
    source = write_source(tmp_path, test_pipeline=[dict(type=k, **steps[k]) for k in steps])
    peaks = []
    for count in (50, 5000):
        labels = write_export(tmp_path / str(count), count, height)
        arguments = *source, labels.with_name('images'), labels, str(limit)
        command = [sys.executable, '-c', SCRIPT, *arguments]
        output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        painted, scored, peak = map(int, output.split()[-3:])
        peaks.append(peak)
        print(f'{count} images in {labels.stat().st_size / 1e6:.1f} MB: {peak / 1e6:.0f} MB')
        assert (painted, scored) == (count, min(count, limit))
    assert peaks[1] - peaks[0] < 4 * labels.stat().st_size
