"""When history moves. The hooks combine freely, and count optimiser steps."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapperDict
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from mmengine.runner.checkpoint import weights_to_cpu

from mmhcl import compat
from mmhcl.errors import InputError
from mmhcl.history import HistoricalModel
from mmhcl.student.segmentor import AdaptiveSegmentor
from mmhcl.student.state import RunState

from .base import StatefulHook


class StepCounter:
    """Counts optimiser steps under mmengine's own loops, as ``RunState`` does under ours.

    An iteration that only accumulates gradients, or that a loss scaler skips, takes no step.
    """

    def __init__(self, optim_wrapper: Any) -> None:
        self.steps, self.stepped = 0, False
        is_dict = isinstance(optim_wrapper, OptimWrapperDict)
        for wrapper in optim_wrapper.values() if is_dict else [optim_wrapper]:
            compat.after_each_step(wrapper.optimizer, self._count)

    def _count(self) -> None:
        self.steps += not self.stepped  # several optimisers take one step together
        self.stepped = True


class HistoryHook(StatefulHook):
    """Adds ``count`` copies of the model to ``model.history``, and saves and restores them.

    Under any loop but ``AdaptLoop``, they are copies of the user's own model, which is given its
    ``history`` dict as training starts.
    """

    follows = True

    def __init__(self, name: str, norm_stats: str, count: int = 1) -> None:
        super().__init__(name)
        self.norm_stats = norm_stats
        self.count = count
        self.models: list[HistoricalModel] = []
        self._counter: StepCounter | None = None

    def update(self, model: Any, step: int) -> None:
        """Called after optimiser step number ``step``, counted from 1."""

    def start(self, runner: Runner) -> None:
        owner, followed = _owner_and_followed(runner)
        history = getattr(owner, 'history', {})
        if not isinstance(history, dict):
            raise InputError(
                f'{type(self).__name__} keeps its models in model.history, a dict, but '
                f'{type(owner).__name__} has a {type(history).__name__} there. Rename it.'
            )
        owner.history = {}  # or each copy would hold copies of the earlier ones
        self.models = [
            HistoricalModel(followed, self.norm_stats, self.follows) for _ in range(self.count)
        ]
        owner.history = history
        for index, historical in enumerate(self.models):
            key = self.name if self.count == 1 else f'{self.name}.{index}'
            if key in history:
                raise InputError(f'Two history hooks are named {self.name!r}. Set their name.')
            history[key] = historical
        if not isinstance(owner, AdaptiveSegmentor):
            self._counter = StepCounter(runner.optim_wrapper)

    def resume(self, runner: Runner, state: dict) -> None:
        if len(state['models']) != self.count:
            raise InputError(
                f'The run to resume kept {len(state["models"])} {self.name} models, '
                f'not {self.count}. Use its own config.'
            )
        self.start(runner)
        for module, weights in zip(self._stock_modules(), state['models'], strict=True):
            module.load_state_dict(weights)
        if self._counter:
            self._counter.steps = state['steps']

    def state(self, runner: Runner) -> dict:
        models = [weights_to_cpu(module.state_dict()) for module in self._stock_modules()]
        return dict(models=models) | (dict(steps=self._counter.steps) if self._counter else {})

    def before_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if self._counter:
            self._counter.stepped = False

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        progress = self._counter or RunState.of(runner)
        if progress.stepped:
            self.update(_owner_and_followed(runner)[1], progress.steps)

    def _stock_modules(self) -> list[Any]:
        return [past.module if self._counter else past.module.segmentor for past in self.models]


def _owner_and_followed(runner: Runner) -> tuple[Any, Any]:
    """The model that holds the history, and the part of it that history copies."""
    model = runner.model.module if is_model_wrapper(runner.model) else runner.model
    if isinstance(model, AdaptiveSegmentor):
        return model, RunState.of(runner).model.dense
    return model, model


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
