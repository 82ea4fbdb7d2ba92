"""When history moves. The hooks combine freely, and count optimiser steps."""

from typing import Any

from mmengine.registry import HOOKS
from mmengine.runner import Runner
from mmengine.runner.checkpoint import weights_to_cpu

from mmhcl.errors import InputError
from mmhcl.history import HistoricalModel
from mmhcl.state import RunState

from .base import StatefulHook


class HistoryHook(StatefulHook):
    """Adds ``count`` copies of the model to its history, and saves and restores them."""

    follows = True

    def __init__(self, name: str, norm_stats: str, count: int = 1) -> None:
        super().__init__(name)
        self.norm_stats = norm_stats
        self.count = count
        self.models: list[HistoricalModel] = []

    def update(self, model: Any, step: int) -> None:
        """Called after optimiser step number ``step``, counted from 1."""

    def start(self, runner: Runner) -> None:
        model = RunState.of(runner).model
        self.models = [
            HistoricalModel(model.dense, self.norm_stats, self.follows) for _ in range(self.count)
        ]
        for index, historical in enumerate(self.models):
            key = self.name if self.count == 1 else f'{self.name}.{index}'
            if key in model.history:
                raise InputError(f'Two history hooks are named {self.name!r}. Set their name.')
            model.history[key] = historical

    def resume(self, runner: Runner, state: dict) -> None:
        if len(state['models']) != self.count:
            raise InputError(
                f'The run to resume kept {len(state["models"])} {self.name} models, '
                f'not {self.count}. Use its own config.'
            )
        self.start(runner)
        for historical, weights in zip(self.models, state['models'], strict=True):
            historical.module.segmentor.load_state_dict(weights)

    def state(self, runner: Runner) -> dict:
        return dict(
            models=[weights_to_cpu(past.module.segmentor.state_dict()) for past in self.models]
        )

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        run = RunState.of(runner)
        if run.stepped:
            self.update(run.model.dense, run.steps)


@HOOKS.register_module()
class SourceModelHook(HistoryHook):
    """Keeps the source model, frozen.

    Args:
        norm_stats: ``'own'`` for the source's statistics, ``'current'`` for the adapting
            model's, or ``'batch'``.
    """

    priority = 'VERY_HIGH'  # before any hook changes the model
    follows = False

    def __init__(self, norm_stats: str = 'own', name: str = 'source') -> None:
        super().__init__(name, norm_stats)


@HOOKS.register_module()
class SnapshotHook(HistoryHook):
    """Keeps the last ``count`` snapshots, taken every ``interval`` steps.

    All start as the model that training starts from.
    """

    def __init__(
        self, interval: int, count: int = 1, norm_stats: str = 'own', name: str = 'snapshot'
    ) -> None:
        if interval < 1 or count < 1:
            raise ValueError(f'interval and count must be positive, not {interval} and {count}')
        super().__init__(name, norm_stats, count)
        self.interval = interval

    def update(self, model: Any, step: int) -> None:
        taken, remainder = divmod(step, self.interval)
        if remainder == 0:
            self.models[taken % self.count].copy_from(model)


@HOOKS.register_module()
class HistoryEMAHook(HistoryHook):
    """Keeps a moving average: each step, ``average = decay * average + (1 - decay) * model``."""

    def __init__(self, decay: float = 0.99, norm_stats: str = 'own', name: str = 'ema') -> None:
        if not 0 <= decay <= 1:
            raise ValueError(f'decay must lie between 0 and 1, not {decay}')
        super().__init__(name, norm_stats)
        self.decay = decay

    def update(self, model: Any, step: int) -> None:
        self.models[0].move_towards(model, 1 - self.decay)
