"""The order in which one model is made for the new site and the old ones."""

import math
from dataclasses import dataclass

from mmengine.dist import broadcast, get_world_size
from torch import nn

from mmhcl.history import HistoricalModel
from mmhcl.seg.models.dense import DenseModel
from mmhcl.student.changes import have_same_weights
from mmhcl.student.new_classes import fit_rows
from mmhcl.student.state import RunState
from mmhcl.teaching.candidates.site_look import SiteLook
from mmhcl.views import RandomCropView, TargetSample

from . import old_images
from .looks import looks_record
from .merging import Lesson, Merger, average
from .rehearsal import Rehearsal
from .sites import Site, find_old_sites


@dataclass
class Remembering:
    """The settings are those of ``RememberHook``, which documents them."""

    average: float
    length: float
    rate: float
    rehearsal: Rehearsal
    view: RandomCropView | None
    trainable: list[nn.Parameter]  # as the config has it, before any part is frozen
    looks: list[SiteLook]  # of the sites that the source serves, oldest first
    old: TargetSample | None  # the user's images of an old site
    served: list[SiteLook] | None = None  # the looks of the sites that the merged model serves

    def merge(self, run: RunState) -> None:
        optimizer = run.optimizer.optimizer
        model, source = run.model.dense, HistoricalModel(run.model.load_source())
        if have_same_weights(model, source.module):
            return
        optimizer.state.clear()  # it has served, and takes twice the model's memory
        sites = self._find_sites(run, source.module)
        known = run.model.added.known if run.model.added else None
        lessons = [
            Lesson(HistoricalModel(model), [Site(run.sample)], Rehearsal()),
            Lesson(source, sites, self.rehearsal, known),
        ]
        average(model, source.module, self.average)
        if known:  # the source's rows for the new classes only silence them
            fit_rows(run, known)
        for parameter in self.trainable:
            parameter.requires_grad_(True)
        size = max(run.batch_size // get_world_size() // 2, 1)
        size = min(size, model.limits.crops or size)
        merger = Merger(lessons, run.model.view, size, run.sample.seed)
        steps = math.ceil(self.length * run.max_iters)
        rehearsed = steps > 0 and merger(model, steps, self.rate * optimizer.defaults['lr'])
        for tensor in run.model.state_dict().values():
            broadcast(tensor)  # ranks compute the same, but GPUs need not round alike
        run.findings.note(_describe(sites if rehearsed else []))

    def record(self, run: RunState) -> None:
        """Say what the final weights remember, for the report and for the checkpoint."""
        held_out = None
        if self.served and not run.is_source():
            run.record['sites'] = looks_record(self.served)
            held_out = self._compare(run) if self.old else None
        if self.old:
            run.record['old_images_fingerprint'] = self.old.dataset.fingerprint
        run.findings.remembered = dict(old_sites=max(len(self.looks), 1), held_out=held_out)

    def _find_sites(self, run: RunState, source: DenseModel) -> list[Site]:
        source.frozen_norms.clear()  # its look shows in all of its statistics
        scale = run.supervision.scale if run.supervision else 1.0
        old = self.old and old_images.split(self.old)[0]
        view = run.model.view.sized_as(self.view)
        sites = find_old_sites(source, self.looks, run.sample, old, scale, view)
        self.served = [
            *(self.looks or [SiteLook.of(sites[0].patches())]),
            SiteLook.of(Site(run.sample).patches(), zoom=1 / scale),
        ]
        return sites

    def _compare(self, run: RunState) -> dict:
        assert self.old is not None
        models, classes = (
            (run.model.load_source(), run.model.dense),
            run.model.class_info['classes'],
        )
        found = old_images.compare(*models, old_images.split(self.old)[1], len(classes))
        run.findings.note(
            f'On {found["images"]} old images that were held out, {found["changed"]:.1f}% of the '
            f'pixels changed class. Their mIoU against the source is {found["agreement"]:.1f}.'
        )
        return found


def _describe(sites: list[Site]) -> str:
    count = sum(site.curve is not None for site in sites)
    looks = "the old site's look" if count == 1 else f'the looks of {count} earlier sites'
    means = ['your old images'] * (len(sites) > count) + [f'the new images in {looks}'] * (
        count > 0
    )
    sequel = f', and then held to it on {", and on ".join(means)}' if means else ''
    return f'To remember, the model was averaged with the source{sequel}.'
