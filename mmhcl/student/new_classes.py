"""The classifier's rows for the classes that the source lacks."""

import itertools
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.io.wording import abridge
from mmhcl.norms import evaluating
from mmhcl.ranks import agreed
from mmhcl.seg.adapters import final_head
from mmhcl.seg.models.dense import LAYOUT_TOLERANCE, deviation, same_draws
from mmhcl.seg.models.widening import unwidenable

from .changes import COMPARED_WINDOWS, class_shares
from .state import RunState

BATCHES = 12  # of all windows; a third as many come from those that the user labelled
PLACES = 1000  # of a batch, for the new classes, and as many for the others
DECAY = 1e-3  # on the squared weights of standardised features


@torch.no_grad()
def check_rows(run: RunState) -> None:
    """Stop, before the teachers spend minutes, unless the rows give the logits and may train."""
    model, images = run.model.dense, next(run.sample.batches(1, size=1)).images
    layer = final_head(model.segmentor).conv_seg
    with evaluating(model), same_draws(images.device):
        logits, features = model(images)
    if (
        features.shape[1] != layer.in_channels
        or deviation(model.resize(layer(features), logits.shape[2:]), logits) > LAYOUT_TOLERANCE
    ):
        raise unwidenable(final_head(model.segmentor))
    if not (layer.weight.requires_grad and layer.bias.requires_grad):
        raise InputError(
            "--add-class must train the head's conv_seg, which the config freezes. "
            "Free it, as with --cfg-options 'model.frozen=[]'."
        )


def fit_rows(run: RunState, known: int) -> None:
    """Fit them to the run's labels outright. Its few small steps could not raise them in time."""
    layer = final_head(run.model.dense.segmentor).conv_seg
    features, labels, weights = map(torch.cat, zip(*_places(run, known), strict=True))
    if not (labels >= known).any():
        return
    rows, offsets = (one.detach()[:known].float().cpu() for one in (layer.weight, layer.bias))
    old = F.linear(features, rows.flatten(1), offsets)
    mean, spread = features.mean(0), features.std(0, correction=0)
    spread = spread + 0.1 * spread.mean() + 1e-6
    features = (features - mean) / spread
    # Against the mean of the old logits, since softmax leaves their level to chance.
    old = old - old.mean(1, keepdim=True)
    weight = torch.zeros(layer.out_channels - known, len(mean), requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn='strong_wolfe')

    def objective() -> Tensor:
        optimizer.zero_grad()
        logits = torch.cat([old, F.linear(features, weight, bias)], 1)
        loss = F.cross_entropy(logits, labels, reduction='none') @ weights / weights.sum()
        loss = loss + DECAY * weight.square().sum()
        loss.backward()
        return loss

    with torch.enable_grad():
        optimizer.step(objective)
    with torch.no_grad():
        scaled, shift = agreed((weight / spread, bias - weight @ (mean / spread)))
        layer.weight[known:].copy_(rows.mean(0) + scaled[..., None, None])
        layer.bias[known:].copy_(offsets.mean() + shift)


@torch.no_grad()
def _places(run: RunState, known: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """(P, D) features, their labels, and how many places each stands for."""
    model, supervision = run.model.dense, run.labels_for('--add-class')
    generator = torch.Generator().manual_seed(run.sample.seed)
    labelled = run.sample.among(supervision.repeats).batches(BATCHES // 3)
    for batch in itertools.chain(labelled, run.sample.batches(BATCHES)):
        with evaluating(model):
            features = model(batch.images).features.float()
        size, valid = features.shape[2:], batch.valid_at(features.shape[2:])
        labels = F.interpolate(supervision.cut(batch)[:, None].float(), size, mode='nearest-exact')
        features, labels = features.movedim(1, -1)[valid], labels[:, 0][valid].long().cpu()
        for part in (labels >= known, labels < known):  # apart, or a rare class would be missed
            found = part.nonzero()[:, 0]
            chosen = found[torch.randperm(len(found), generator=generator)[:PLACES]]
            weights = torch.full((len(chosen),), len(found) / max(len(chosen), 1))
            yield features[chosen].cpu(), labels[chosen], weights


def record_outcome(run: RunState, known: int) -> None:
    """Name the new classes in the checkpoint, and doubt those that it never predicts."""
    names, changes = run.model.class_info['classes'][known:], run.changes(COMPARED_WINDOWS)
    run.record['added_classes'] = list(names)
    shares = class_shares(changes)[1, known:]
    if missing := [name for name, share in zip(names, shares, strict=True) if not share]:
        run.findings.doubts.append(
            f'Not learnt: adapted.pth has a place for {abridge(missing)}, but predicts none in '
            f'the {len(changes)} windows that were compared. Label more images that show it.'
        )
