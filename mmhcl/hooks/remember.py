"""Ending a run with one model for the new site and the old ones."""

from mmengine.registry import HOOKS, MODELS
from mmengine.runner import Runner

from mmhcl.errors import InputError
from mmhcl.io.paths import user_path
from mmhcl.recipes import REHEARSAL
from mmhcl.student.remembering import Remembering
from mmhcl.student.remembering.looks import read_looks
from mmhcl.student.remembering.old_images import open_old_images
from mmhcl.student.state import RunState
from mmhcl.teaching.profile import read_profile
from mmhcl.views import TargetSample, source_view

from .base import StatefulHook
from .student import student_of
from .teachers import TeacherHook


@HOOKS.register_module()
class RememberHook(StatefulHook):
    """After training, averages the model with the source, and then rehearses all their sites.

    The mean learns the source's answers on the old sites, and the adapted model's on the new one.

    Args:
        old_images: Settings of a :class:`TargetImages` of the old site, such as
            ``dict(images='day/')``. Without them, the target's images stand in for it, in
            the look of any profile.
        average: The source's share in the mean of the weights and norm statistics.
        length: The steps of rehearsal for each of the run's. With 0, the mean is the result.
        rate: Adam's learning rate in those steps, as a share of the run's.
        rehearsal: Config of the :class:`Rehearsal` that ties the model to the source.
        view: The ``crop_size`` and ``scale_range`` that the source was trained with, on whose
            crops its look is fitted; by default the model's.
    """

    priority = 'HIGHEST'  # its inputs are checked before the teachers spend minutes

    def __init__(
        self,
        old_images: dict | None = None,
        average: float = 0.4,
        length: float = 0.3,
        rate: float = 0.1,
        rehearsal: dict = REHEARSAL,
        view: dict | None = None,
    ) -> None:
        super().__init__()
        if old_images is not None and not (isinstance(old_images, dict) and 'images' in old_images):
            raise InputError(f"old_images must be dict(images='FOLDER'), not {old_images!r}.")
        if not 0 <= average <= 1 or min(length, rate) < 0:
            raise ValueError('average must lie between 0 and 1, and length and rate from 0 up')
        self.old_images, self.settings = old_images, (average, length, rate)
        self.rehearsal = MODELS.build({'type': 'Rehearsal', **REHEARSAL, **rehearsal})
        self.view = source_view(view)
        self.fingerprint: str | None = None  # of the old images

    def start(self, runner: Runner) -> None:
        model, new, old = RunState.of(runner).model, RunState.of(runner).sample, None
        trainable = [one for one in model.dense.parameters() if one.requires_grad]
        looks = read_looks(model.source_meta, model.source_checkpoint, new.dataset.channels)
        if not (looks or self.old_images):
            paths = (hook.profile for hook in runner.hooks if isinstance(hook, TeacherHook))
            looks = [read_profile(user_path(path)).look for path in paths if path]
        if self.old_images:
            dataset = open_old_images(runner.cfg, self.old_images, new.dataset)
            old = TargetSample(dataset, new.view, new.batch_size, new.seed, new.device)
            self.fingerprint = dataset.fingerprint
        student_of(runner).remembering = Remembering(
            *self.settings, self.rehearsal, self.view, trainable, looks, old
        )

    def resume(self, runner: Runner, state: dict) -> None:
        self.start(runner)
        if state['old_images'] != self.fingerprint:
            raise InputError(
                f'Cannot resume the run in {runner.work_dir}: its old images differed. '
                'Restore them, or start afresh in another folder.'
            )

    def state(self, runner: Runner) -> dict:
        return dict(old_images=self.fingerprint)
