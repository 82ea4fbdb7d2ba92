"""Starting training from a teacher's view of the target."""

from __future__ import annotations

import copy
import math

import torch
from mmengine.dist import broadcast, broadcast_object_list
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.errors import InputError
from mmhcl.teachers import SourceTeacher
from mmhcl.teachers.imitation import BATCH, Front, cut_patches, imitate

from .base import StatefulHook
from .teachers import TeacherHook


@HOOKS.register_module()
class ImitationHook(StatefulHook):
    """Fits the model's first stage to stand in for a teacher's tone curve, and then freezes it.

    It is undone unless it brings that stage closer to the teacher's on full-sized crops.

    Args:
        steps: The length of the fit, but at most four times the run's. A step costs little,
            since only the first stage runs, on four patches.
        patch_size: The side of those patches.
        rate: Adam's learning rate, as a share of the size of each layer's weights.
    """

    priority = 35  # after the teachers are chosen, before statistics move or history begins

    def __init__(self, steps: int = 800, patch_size: int = 48, rate: float = 0.006) -> None:
        super().__init__()
        self.steps, self.patch_size, self.rate = steps, patch_size, rate
        self.front: Front | None = None

    def start(self, runner: Runner) -> None:
        loop, model = runner.train_loop, runner.train_loop.model.dense
        hooks = [hook for hook in runner.hooks if isinstance(hook, TeacherHook)]
        if not hooks:
            raise InputError('ImitationHook needs a TeacherHook. Add one to custom_hooks.')
        if not getattr(runner.model, 'find_unused_parameters', True):
            raise InputError(
                'ImitationHook freezes layers after DDP has wrapped them. '
                "Set model_wrapper_cfg = dict(type='AnyDeviceDDP')."
            )
        teacher, hooks[0].example = hooks[0].example, None  # frees its copy of the model
        if loop.stop_training or teacher is None or not teacher.restore:
            return
        fronts = [self._fit(runner, teacher)]
        broadcast_object_list(fronts)  # GPUs may round differently, but must decide alike
        for tensor in (*model.parameters(), *model.buffers()):
            broadcast(tensor.data)
        self.front = fronts[0]
        if self.front:
            self.front.freeze(model)

    def resume(self, runner: Runner, state: dict) -> None:
        if state:
            self.front = Front(**state)
            self.front.freeze(runner.train_loop.model.dense)

    def state(self, runner: Runner) -> dict:
        return dict(last=self.front.last, layers=self.front.layers) if self.front else {}

    def _fit(self, runner: Runner, teacher: SourceTeacher) -> Front | None:
        """Put the fitted weights into the model, and return the part that they cover."""
        loop, model = runner.train_loop, runner.train_loop.model.dense
        steps = min(self.steps, 4 * loop.max_iters)
        crops = [batch.images for batch in loop.sample.batches(4, size=1)]
        each = math.ceil(steps * BATCH / len(loop.sample.indices))
        side = min(self.patch_size, *model.crop_size)
        patches = cut_patches(loop.sample.windows(), each, side, runner.seed)
        front = Front.find(model, crops[0])
        if front is None or not front.parameters(model) or not patches:
            lacking = 'trainable first stage' if patches else f'unmasked patch of {side}x{side}'
            runner.logger.info(f'There is no {lacking}, so no stage is fitted first.')
            return None
        try:
            front(teacher.model, patches[0][None].float())
        except (RuntimeError, AssertionError, ValueError):
            runner.logger.info('The first stage takes no small patches, so it is not fitted first.')
            return None

        runner.logger.info(f"Fitting the first stage to a teacher's, in {steps} short steps.")
        pupil = copy.deepcopy(model)
        imitate(pupil, front, teacher, patches, steps, self.rate)
        with torch.no_grad():
            before, after = (
                sum(float(front.mismatch(one, teacher, crop)) for crop in crops) / len(crops)
                for one in (model, pupil)
            )
        runner.logger.info(f'Its mismatch went from {before:.1%} to {after:.1%}.')
        if not after < before:
            return None
        model.load_state_dict(pupil.state_dict())
        return front
