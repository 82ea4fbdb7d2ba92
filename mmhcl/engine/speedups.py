"""Speed-ups of a step. Each is compared with the plain model on one batch before it is used."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

import torch
from mmengine.dist import all_gather_object
from mmengine.runner import Runner
from torch import Tensor, nn

from mmhcl import compat
from mmhcl.history import HistoricalModel
from mmhcl.io.wording import cause, tell
from mmhcl.prediction import Prediction
from mmhcl.seg.models.dense import deviation, same_draws
from mmhcl.seg.models.recomputing import building_graph, replacing_forwards
from mmhcl.student.segmentor import AdaptiveSegmentor

# Of the logits' size. bfloat16 rounds a deep model's by a few percent; a wrong kernel misses all.
TOLERANCE = 0.15


class Speedups:
    """The context of a step's forward pass, with those speed-ups that have passed their trial."""

    def __init__(self, model: AdaptiveSegmentor, runner: Runner) -> None:
        self.model, self.runner = model, runner
        self.device = next(model.parameters()).device
        self.may_autocast = True
        self.forwards: dict[nn.Module, Callable] = {}  # compiled, or in bfloat16

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self.runner.optim_wrapper.optim_context(self.runner.model))
            if not self.may_autocast:
                stack.enter_context(torch.autocast(self.device.type, enabled=False))
            stack.enter_context(replacing_forwards(self.forwards))
            yield

    def try_out(
        self, images: Tensor, mixed: bool, compile: bool | Mapping, history_amp: bool
    ) -> list[str]:
        """Keep the speed-ups that work on these crops, and return a note on each that doesn't."""
        notes = []
        if mixed or compile:
            plain = self._logits(images, nullcontext)
        if mixed and (fault := self._fault(images, plain)):
            self.may_autocast = False
            notes.append(f'The run went on in full precision, since mixed precision {fault}.')
        if compile:
            tell('Compiling the backbone, which can take some minutes.')
            if fault := self._fault(images, plain, {} if compile is True else compile):
                self.forwards = {}
                notes.append(f'The run went on without compiling, since that {fault}.')
        if history_amp and not (mixed or self.forwards) and images.is_cpu:
            for past in self.model.history.values() if compat.cpu_has_bfloat16() else ():
                rounded = {past.module: partial(_in_bfloat16, past.module.forward)}
                if self._agrees(past, images[:1], rounded):  # it takes no gradient to spoil
                    self.forwards |= rounded
        return notes

    def _agrees(self, past: HistoricalModel, images: Tensor, forwards: dict) -> bool:
        with same_draws(self.device):
            plain = past(images)
        try:
            with same_draws(self.device), replacing_forwards(forwards):
                return max(map(deviation, past(images), plain)) <= TOLERANCE
        except torch.cuda.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError):  # as from an operator that lacks bfloat16
            return False

    def _fault(self, images: Tensor, plain: Tensor, compile: Mapping | None = None) -> str | None:
        fault = None
        try:
            if compile is not None:
                self._compile(compile)
            if (error := deviation(self._logits(images, self), plain)) > TOLERANCE:
                fault = f'changed the logits by {error:.0%}'
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:  # operators and compilers raise many kinds
            fault = f'failed ({cause(error)})'
        return next(filter(None, all_gather_object(fault)), None)  # the ranks must agree

    def _compile(self, settings: Mapping) -> None:
        """Only backbones: they are most of the work, and heads are run through hooks."""
        if 'mode' not in settings and settings.get('backend', 'inductor') == 'inductor':
            # Dropout then draws as it does in the plain model.
            settings = {'options': dict(fallback_random=True), **settings}
        models = [self.model.dense, *(past.module for past in self.model.history.values())]
        backbones = [model.segmentor.backbone for model in models]
        self.forwards = {one: torch.compile(one.forward, **settings) for one in backbones}

    def _logits(self, images: Tensor, context: Callable[[], AbstractContextManager]) -> Tensor:
        """Run a step's passes, and change nothing: an operator may fail only in one of them."""
        dense = self.model.dense
        trained = [parameter for parameter in dense.parameters() if parameter.requires_grad]
        with building_graph(dense, dense.recomputes), same_draws(self.device):
            with context():
                logits = dense(images).logits
                for past in self.model.history.values():
                    past(images)
            if logits.requires_grad:
                torch.autograd.grad(logits.mean(), trained, allow_unused=True)
        return logits.detach()


def _in_bfloat16(forward: Callable[[Tensor], Prediction], images: Tensor) -> Prediction:
    with torch.autocast('cpu', torch.bfloat16):
        logits, features = forward(images)
    return Prediction(logits.float(), features.float())
