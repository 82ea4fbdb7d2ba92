"""Every command on the stand-in, with each of its main options."""

import json
import shutil

import cv2
import pytest

import mmhcl
from mmhcl.apis.resources import plan_memory
from mmhcl.recipes import DEFAULT, RECIPES
from tests.cuda.stand_in import needs_stand_in, standing_in
from tests.default.test_groups import QUICK
from tests.default.test_prior import tiny_dino  # noqa: F401
from tests.runs import SHORT_RUNS, same, weights
from tests.world import COLOURS

pytestmark = needs_stand_in
JUDGED = {'custom_hooks.TeacherHook.num_batches': 2, 'custom_hooks.GuardHook.num_batches': 1}


@pytest.fixture(autouse=True)
def prior(monkeypatch):
    monkeypatch.setitem(DEFAULT['custom_hooks'][0], 'prior', COLOURS)


@pytest.fixture(autouse=True)
def planned_only_under_a_budget(monkeypatch):
    """Tracing each run's memory would double the time of these tests."""

    def plan(cfg, targets, device, budget, *rest):
        return budget and plan_memory(cfg, targets, device, budget, *rest)

    monkeypatch.setattr('mmhcl.apis.adapt.plan_memory', plan)


@pytest.fixture
def device():
    with standing_in() as stand_in:
        yield stand_in
    assert stand_in.calls > 100


@pytest.fixture(scope='module')
def profile(world, tmp_path_factory):
    with standing_in():
        out = tmp_path_factory.mktemp('profile') / 'site.safetensors'
        return mmhcl.profile(*world[:3], world[4], out=out, prior=COLOURS)


@pytest.fixture
def few_labels(world, tmp_path):
    (tmp_path / 'few').mkdir()
    for path in sorted(world[4].iterdir())[:5]:
        shutil.copy(path, tmp_path / 'few')
    return tmp_path / 'few'


def adapt(world, out, cfg_options=SHORT_RUNS['default'], iters=3, **options):
    adapted = mmhcl.adapt(
        *world[:2], world[3], out, iters=iters, cfg_options=cfg_options, **options
    )
    report = json.loads((out / 'report.json').read_text())
    assert not any('full precision' in reason for reason in report['reasons'])
    assert all(one.isfinite().all() for one in weights(adapted).values())
    return report


@pytest.mark.parametrize('capability', [(8, 0), (7, 0)], ids=['bf16', 'fp16'])
def test_the_default_gains_in_mixed_precision(world, tmp_path, capability):
    with standing_in(capability):
        report = adapt(world, tmp_path / 'out', JUDGED, iters=10)
    scores = mmhcl.evaluate(world[0], tmp_path / 'out/adapted.pth', *world[3:], against=world[1])
    assert report['iterations']['done'] == 10 and scores['mIoU'] > scores['against']['mIoU'] + 5


@pytest.mark.parametrize(
    ('method', 'capability'),
    [(name, (7, 0)) for name in RECIPES if name not in ('default', 'source')] + [('hcl', (8, 0))],
)
def test_each_other_method(world, tmp_path, method, capability):
    iters = 8 if RECIPES[method]['iters'] else 0  # the loss's scale has to back off first
    with standing_in(capability):
        adapt(world, tmp_path / 'out', {}, iters, method=method)
    assert not same(weights(tmp_path / 'out/adapted.pth'), weights(world[1]))


def test_a_profile_labels_and_a_new_class(world, tmp_path, device, profile, few_labels):
    assert adapt(world, tmp_path / 'a', profile=profile, labels=few_labels)['labels']['scores']
    for path in few_labels.iterdir():
        label = cv2.imread(str(path), 0)
        label[:12, :12] = 3
        cv2.imwrite(str(path), label)
    assert len(adapt(world, tmp_path / 'b', labels=few_labels, add_class='new')['classes']) == 4


def test_remembering(world, tmp_path, device, tiny_dino):  # noqa: F811
    assert adapt(world, tmp_path / 'a', remember=True, prior=tiny_dino)['remembered']
    assert adapt(world, tmp_path / 'b', old_images=world[2])['remembered']


def test_groups_and_a_chain(world, tmp_path, device):
    shutil.copytree(world[2], tmp_path / 'mixed/light')
    shutil.copytree(world[3], tmp_path / 'mixed/dark')
    quick = {k: v for k, v in QUICK.items() if not k.endswith('prior')}
    options, checkpoint = dict(iters=3, scale=1, cfg_options=quick, despite_doubts=True), world[1]
    for name, images in (('first', tmp_path / 'mixed'), ('second', world[3])):
        checkpoint = mmhcl.adapt(world[0], checkpoint, images, tmp_path / name, **options)
    first, second = (json.loads(one.read_text()) for one in sorted(tmp_path.glob('*/report.json')))
    assert len(first['groups']) == 2 and second['from_origin']


def test_resuming_under_a_budget_at_another_scale_without_amp(world, tmp_path, device):
    options = dict(amp=False, max_memory=4, nodata=0, scale=2, resume=True)
    settings = {k: v for k, v in SHORT_RUNS['default'].items() if not k.endswith('scale')}
    adapt(world, tmp_path / 'out', settings, **options)
    first = weights(tmp_path / 'out/adapted.pth')
    (tmp_path / 'out/adapted.pth').unlink()
    adapt(world, tmp_path / 'out', settings, **options)
    assert same(first, weights(tmp_path / 'out/adapted.pth'))


def test_check(world, tmp_path, device, profile, few_labels):
    options = dict(profile=profile, to_label=tmp_path / 'a.zip', cfg_options=JUDGED)
    options.update(labels=few_labels, against=world[1], by_folder=True, html=tmp_path / 'a.html')
    assert mmhcl.check(*world[:2], world[3], **options)['course'] == 'bold'


def test_evaluate_and_predict_give_what_the_cpu_does(world, tmp_path, device):
    scores = [mmhcl.evaluate(*world[:3], world[4], device=one) for one in ('cpu', 'cuda')]
    assert scores[0] == scores[1]
    mmhcl.predict(*world[:3], out=tmp_path / 'out')
    assert len(list((tmp_path / 'out/masks').iterdir())) == 16
