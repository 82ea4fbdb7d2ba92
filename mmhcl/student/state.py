"""What the loop and its hooks share."""

from __future__ import annotations

from dataclasses import dataclass, field

from mmengine.optim import OptimWrapper
from mmengine.runner import Runner

from mmhcl.errors import InputError
from mmhcl.estimation.reading import teaching_of
from mmhcl.io.progress import track
from mmhcl.teaching import Supervision
from mmhcl.teaching.findings import Findings
from mmhcl.views import TargetSample

from .changes import Change, have_same_weights
from .segmentor import AdaptiveSegmentor


@dataclass
class RunState:
    """The state of an adaptation. ``AdaptLoop`` owns it, and hooks reach it through :meth:`of`."""

    model: AdaptiveSegmentor
    sample: TargetSample
    max_iters: int
    batch_size: int  # of all ranks together
    optimizer: OptimWrapper = field(init=False)  # from the start of training
    findings: Findings = field(default_factory=Findings)
    supervision: Supervision | None = None
    heeds_doubts: bool = True  # false if the user knows better
    prior: dict | None = None  # the config of the teachers'
    profile: str | None = None  # the path of theirs
    steps: int = 0  # optimiser steps taken
    stepped: bool = False  # whether the last iteration ended with one
    stopped: bool = False
    record: dict = field(default_factory=dict)  # for the meta of the exported checkpoint
    attachments: dict = field(default_factory=dict)  # and beside its weights
    earlier_teaching: str | None = None  # the original's, if the run has gone back to that
    _changes: dict[int, list[Change]] = field(default_factory=dict)

    @staticmethod
    def of(runner: Runner) -> RunState:
        if not hasattr(runner.train_loop, 'state'):
            raise InputError(
                f"Under {type(runner.train_loop).__name__}, only mmhcl's history hooks work. Its "
                "other hooks and AdaptiveSegmentor need train_cfg = dict(type='AdaptLoop', ...)."
            )
        return runner.train_loop.state

    def supervise(self, supervision: Supervision | None) -> None:
        """Train on these labels' windows only. With None, train on nothing."""
        self.supervision = supervision
        if supervision is None:
            self.stopped = True
        else:
            self.sample = self.sample.among(supervision.maps)

    def labels_for(self, hook: str) -> Supervision:
        if self.supervision is None:
            raise InputError(f'{hook} needs a TeacherHook. Add one to custom_hooks.')
        return self.supervision

    def is_source(self) -> bool:
        """Whether the model has the source's weights."""
        return have_same_weights(self.model.dense, self.model.load_source())

    def keep_source(self, reason: str) -> None:
        self.model.init_weights()
        self._changes.clear()
        self.findings.note(reason)

    def changes(self, count: int) -> list[Change]:
        """The source against the final weights, on the first ``count`` windows."""
        if count not in self._changes:
            source, model, sample = self.model.load_source(), self.model.dense, self.sample
            result = source if have_same_weights(model, source) else model
            indices, classes = sample.order()[:count], len(self.model.class_info['classes'])
            self._changes[count] = [
                Change.of(window, sample.dataset.name(window.index), source, result, classes)
                for window in track(sample.windows(indices), 'Comparing', len(indices))
            ]
        return self._changes[count]

    @property
    def teaching(self) -> str | None:
        """What the weights have learnt from, in this run or before: see ``Reading.teaching``."""
        given = teaching_of(self.model.source_meta)
        earlier = self.earlier_teaching if self.findings.from_origin else given
        if not self.steps or earlier == 'profile':
            return earlier
        return 'profile' if self.profile else 'own'

    @property
    def moves_statistics(self) -> bool:
        """Whether the model may take the target's norm statistics."""
        return not self.stopped and (not self.supervision or self.supervision.moves_statistics)

    @property
    def windows(self) -> list[int]:
        """The indices that training draws from. Those that the user labelled come repeatedly."""
        if self.supervision is None:
            return sorted(self.sample.order())
        repeats = self.supervision.repeats
        return [i for i in sorted(self.supervision.maps) for _ in range(repeats.get(i, 1))]
