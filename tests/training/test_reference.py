"""``hcl-reference``, and the losses that came with it and with remembering."""

import json
import math

import pytest
import torch
import torch.nn.functional as F

import mmhcl
from mmhcl.losses import ClampedReliability, ClassContrastLoss, DistillationLoss
from mmhcl.recipes import recipe_config
from studies import study_drift
from tests.commands.test_resume import cut_off
from tests.runs import run_config, same, train, weights


@pytest.mark.parametrize('seed', range(3))
def test_the_class_contrast_is_the_sum_over_pairs(seed):
    torch.manual_seed(seed)
    queries, keys = torch.randn(2, 7, 4, dtype=torch.float64, requires_grad=True)
    labels, r = torch.randint(2, (7,)), torch.rand(7, dtype=torch.float64) + 0.5
    r[seed] = 0
    scores = r * (F.cosine_similarity(queries[:, None], keys, dim=2) / 0.07).exp()
    pairs = [(i, j) for i in range(7) for j in range(7) if i != j and seed not in (i, j)]
    expected = sum(
        -(scores[i, j] / (scores[i].sum() - scores[i, i])).log()
        for i, j in pairs
        if labels[i] == labels[j]
    )
    loss = ClassContrastLoss(loss_weight=1)(queries, keys, labels, r)
    assert loss.item() == pytest.approx(expected.item() / len(pairs), rel=1e-4)
    for reliability in (r, 0 * r):
        loss = ClassContrastLoss()(queries, keys, labels, reliability)
        assert torch.autograd.grad(loss, queries)[0].isfinite().all()


def test_the_clamped_reliability_stays_near_one():
    logits = torch.tensor([[0.0, 0.0], [0.0, 50.0], [0.0, math.log(99)]])
    entropy = -(0.01 * math.log2(0.01) + 0.99 * math.log2(0.99))
    assert ClampedReliability()(logits).tolist() == pytest.approx([0.9, 1.1, 1.1 - entropy])


def test_distillation_is_the_divergence_on_valid_places():
    torch.manual_seed(0)
    logits, past = torch.randn(2, 2, 3, 4, 4)
    valid = torch.rand(2, 4, 4) < 0.5
    expected = F.kl_div(logits.log_softmax(1), past.softmax(1), reduction='none').sum(1)[valid]
    assert torch.allclose(DistillationLoss(2)(logits, past, valid), 2 * expected.mean())


def test_labels_stay_the_sources_and_history_restarts(task, tmp_path):
    model, hooks, *_ = recipe_config('hcl-reference')
    for hook in hooks[1:]:
        hook['interval'] = 3
    seen = []

    def note(runner, outputs):
        now = runner.model
        olds = [weights(now.history[name].module) for name in ('ema', 'snapshot')]
        projector = now.method.projector[0].weight.sum().item()
        seen.append(([same(old, weights(now.dense)) for old in olds], projector, outputs))

    mirrored = {'model.view.flip': True}
    runner = train(run_config(task, tmp_path / 'out', model['method'], hooks, 4, **mirrored), note)
    copies, projectors, logs = zip(*seen, strict=True)
    assert [all(one) for one in copies] == [any(one) for one in copies] == [0, 0, 1, 0]
    assert len(set(projectors)) == 4 and all(log['loss_contrast'] > 0 for log in logs)
    assert logs[0]['consistency'] == pytest.approx(1) and logs[2]['consistency'] < 1

    run = runner.train_loop.state
    source, window = run.model.load_source().eval(), run.sample.read(0)
    views = [source.infer(window.image[None].float(), s, f) for s in (1, 1.25) for f in (0, 1)]
    mean = sum(source.resize(logits, window.valid.shape).softmax(1) for logits in views)
    assert (mean[0].argmax(0) == run.supervision.of(window)).float().mean() > 0.95


def test_the_projector_resumes_and_is_not_exported(task, tmp_path):
    options = dict(method='hcl-reference', iters=5)
    unbroken = weights(mmhcl.adapt(*task, tmp_path / 'unbroken', **options))
    cut_off(task, tmp_path / 'out', **options)
    assert same(weights(mmhcl.adapt(*task, tmp_path / 'out', resume=True, **options)), unbroken)
    assert unbroken.keys() == weights(task[1]).keys()


def test_the_drift_study_ends_on_the_score_that_a_user_would_get(world, tmp_path):
    config, checkpoint, light, dark, labels = map(str, world)
    for name, folder in dict(light=light, dark=dark).items():  # few images are quick to score
        (tmp_path / f'{name}.txt').write_text(''.join(f'{folder}/{n}.png\n' for n in range(2)))
    light, dark = str(tmp_path / 'light.txt'), str(tmp_path / 'dark.txt')
    task = dict(config=config, checkpoint=checkpoint, images=dark, test_images=dark)
    task.update(test_labels=labels, source_images=light, source_labels=labels)
    (tmp_path / 'suite.yaml').write_text(json.dumps(dict(tasks=dict(t=task), methods=dict(hcl={}))))
    words = [str(tmp_path / 'suite.yaml'), str(tmp_path / 'drift.json'), '--tasks', 't']
    for arms in (['plain'], ['plain', 'both']):
        study_drift.main([*words, '--iters', '1', '--rates', '0.01', '--arms', *arms])
    plain, both = json.loads((tmp_path / 'drift.json').read_text())['runs']
    assert plain['new'][0] == both['new'][0] and (tmp_path / 'drift.png').exists()

    options = {'model.method.threshold': 0, 'optim_wrapper.optimizer.lr': 0.01}
    options['train_dataloader.batch_size'] = 4
    inputs = config, checkpoint, dark, tmp_path / 'out'
    adapted = mmhcl.adapt(*inputs, method='self-training', iters=1, cfg_options=options)
    assert plain['new'][-1] == mmhcl.evaluate(config, adapted, dark, labels)['mIoU_present']
