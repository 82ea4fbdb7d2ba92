import cv2
import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.runs import SNAPSHOT, run_config, same, train, weights

HOOKS = [dict(type='AdaBNHook', num_batches=1), SNAPSHOT]
PICTURES = {'default_hooks.pictures': dict(type='LivePicturesHook', interval=2, num_windows=4)}


def visualizer(*backends):
    return dict(type='Visualizer', vis_backends=[dict(type=name) for name in backends])


def test_tensorboard_gets_losses_and_pictures_and_the_weights_are_unmoved(task, tmp_path):
    options = {**PICTURES, 'default_hooks.report': dict(type='ReportHook')}
    cfg = run_config(task, tmp_path / 'watched', hooks=HOOKS, iters=3, **options)
    cfg.visualizer = visualizer('TensorboardVisBackend')
    runner = train(cfg)
    runner.visualizer.close()
    unwatched = train(run_config(task, tmp_path / 'unwatched', hooks=HOOKS, iters=3))
    assert same(weights(runner.model), weights(unwatched.model))

    (file,) = (tmp_path / 'watched').rglob('events.*')
    events = EventAccumulator(str(file)).Reload()
    assert [event.step for event in events.Scalars('loss')] == [1, 2, 3]
    assert len(events.Tags()['images']) == 4
    drawn = events.Images('prediction_0')
    assert [event.step for event in drawn] == [0, 2, 3]
    first, _, last = (
        np.hsplit(cv2.imdecode(np.frombuffer(event.encoded_image_string, np.uint8), 1), 3)
        for event in drawn
    )
    name = runner.train_dataloader.dataset.name(runner.train_loop.state.sample.indices[0])
    assert np.array_equal(last[0], cv2.imread(str(task[2] / name)))
    assert np.array_equal(first[1], last[1]) and not np.array_equal(first[2], last[2])
    assert not np.array_equal(first[1], first[2])  # AdaBN has acted, but not on the source


def test_nothing_is_computed_without_a_back_end(task, tmp_path, monkeypatch):
    monkeypatch.delattr('mmhcl.student.segmentor.AdaptiveSegmentor.load_source')
    monkeypatch.delattr('mmhcl.hooks.pictures.predict_classes')
    cfg = run_config(task, tmp_path / 'run', iters=2, visualizer=visualizer(), **PICTURES)
    assert train(cfg).iter == 2
