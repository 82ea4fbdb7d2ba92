"""Pictures of predictions while a run goes on."""

from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl import compat
from mmhcl.student.changes import predict_classes
from mmhcl.student.state import RunState
from mmhcl.views.pictures import Thumbnail

PICTURES = 4


@HOOKS.register_module()
class LivePicturesHook(Hook):
    """Sends the visualiser an image, the source's prediction and the current one, side by side.

    It does nothing if the visualiser has no back end.

    Args:
        interval: Iterations between pictures. The first and last state are always drawn.
        num_windows: How many windows are drawn, as ``prediction_0`` and so on.
    """

    priority = 'LOW'  # after the guard, which may step back

    def __init__(self, interval: int = 100, num_windows: int = PICTURES) -> None:
        if interval < 1:
            raise ValueError(f'interval must be 1 or more, not {interval}')
        self.interval = interval
        self.num_windows = num_windows
        self._source_classes: dict[int, np.ndarray] = {}  # by window
        self._drawn_at = -1

    @master_only
    def before_train(self, runner: Runner) -> None:
        if not compat.has_backends(runner.visualizer):
            return
        run = RunState.of(runner)
        source = run.model.load_source()
        self._source_classes = {
            index: predict_classes(source, run.sample.read(index))
            for index in run.sample.indices[: self.num_windows]
        }
        self._draw(runner, runner.iter)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if self.every_n_train_iters(runner, self.interval):
            self._draw(runner, runner.iter + 1)

    def after_train(self, runner: Runner) -> None:
        if self._drawn_at != runner.iter:
            self._draw(runner, runner.iter)

    def _draw(self, runner: Runner, iteration: int) -> None:
        run, self._drawn_at = RunState.of(runner), iteration
        palette = run.model.class_info['palette']
        for number, (index, before) in enumerate(self._source_classes.items()):
            window = run.sample.read(index)
            thumbnail, now = Thumbnail(window), predict_classes(run.model.dense, window)
            painted = [thumbnail.painted(thumbnail.fit(one), palette) for one in (before, now)]
            rgb = np.hstack([thumbnail.picture, *painted])[..., ::-1].copy()
            compat.add_picture(runner.visualizer, f'prediction_{number}', rgb, iteration)
