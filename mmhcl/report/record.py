"""The facts of a run, as ``report.json`` holds them."""

import math
import platform
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from mmengine.runner import Runner

from mmhcl.student.changes import Change, changed_share, class_shares, comparable_shares
from mmhcl.student.state import RunState
from mmhcl.teaching.decision import doubts
from mmhcl.version import __version__

from .choices import suggest_images, with_content
from .headline import headline
from .paths import absolute_paths, by_name

FORMAT_VERSION = 1
UNCHECKED = (
    'Nothing checked this result: no guard watched the run, so the adapted model may be worse '
    'than the source.'
)
UNTOUCHED = 'The method changed no weight.'
# Not the whole config: a visualiser's settings may hold keys to its service.
SETTINGS = ('train_cfg', 'train_dataloader', 'optim_wrapper', 'param_scheduler', 'custom_hooks')
PACKAGES = ('torch', 'mmengine', 'mmcv', 'mmseg', 'numpy', 'cv2')


def build_record(
    runner: Runner,
    kept_source: bool,
    changes: Sequence[Change],
    examples: Mapping[str, Sequence[Change]],
) -> dict[str, Any]:
    """Plain values only, with files by their names. Shares are in percent."""
    run = RunState.of(runner)
    model, dataset, findings = run.model, run.sample.dataset, run.findings
    reasons = list(findings.reasons)
    if kept_source:
        reasons = reasons or [UNTOUCHED]
    elif not findings.checked:
        reasons.insert(0, UNCHECKED)
    areas = np.sum([change.areas for change in changes], 0)
    shares = class_shares(changes)
    names, palette = model.class_info['classes'], model.class_info['palette']
    moved = doubts.of_shares(names, *comparable_shares(changes, model.added))
    again = (
        [] if findings.remembered or findings.from_origin else doubts.of_source(model.source_meta)
    )
    labelled = (findings.labels or {}).get('images', ())
    record: dict[str, Any] = dict(
        format_version=FORMAT_VERSION,
        verdict='kept_source' if kept_source else 'adapted',
        checked=findings.checked,
        reasons=reasons,
        doubts=list(dict.fromkeys([*again, *findings.doubts, *moved])),
        course='keep' if kept_source and findings.course else findings.course,
        scale=findings.scale,
        prior=findings.prior,
        forecast=None if kept_source else findings.forecast,
        estimate=None if kept_source else findings.estimate,
        labels=findings.labels,
        remembered=findings.remembered,
        from_origin=findings.from_origin,
        groups=findings.groups,
        sample=dict(windows=len(changes), of=len(dataset), changed=changed_share(areas)),
        classes=[
            dict(name=name, colour=colour, before=before, after=after)
            for name, colour, before, after in zip(names, palette, *shares, strict=True)
        ],
        examples={
            kind: [dict(name=one.name, changed=changed_share(one.areas)) for one in chosen]
            for kind, chosen in examples.items()
        },
        suggested_images=suggest_images((one.name for one in with_content(changes)), labelled),
        curves=findings.curves,
        teachers=findings.teachers,
        evidence=findings.evidence,
        source=dict(checkpoint=model.source_checkpoint, sha256=model.source_sha256),
        iterations=dict(done=runner.iter, planned=run.max_iters),
        seed=runner.seed,
        versions=_versions(),
        settings=_settings(runner.cfg),
        images=dict(used=[file.name for file in dataset.files], skipped=dataset.skipped),
    )
    record['headline'] = asdict(headline(record))
    return by_name(_plain(record), _paths(record, dataset))


def _paths(record: Mapping[str, Any], dataset: Any) -> set[str]:
    """The run's inputs, and the folders of its images, which a list file may have anywhere."""
    folders = {file.path.absolute().parents[file.name.count('/')] for file in dataset.files}
    given = [record[key] for key in ('source', 'settings', 'prior')]
    return set(absolute_paths([given, list(folders)]))


def _versions() -> dict[str, str]:
    loaded = {name: sys.modules[name].__version__ for name in PACKAGES if name in sys.modules}
    return dict(mmhcl=__version__, python=platform.python_version(), **loaded)


def _settings(cfg: Any) -> dict:
    settings = dict(method=cfg.model.get('method'), view=cfg.model.get('view'))
    settings = _plain(settings | {key: cfg.get(key) for key in SETTINGS})
    settings['train_dataloader']['dataset'].pop('metainfo', None)  # the classes have their place
    return settings


def _plain(value: Any) -> Any:
    """What strict JSON can hold. Anything else, such as NaN or a path, becomes its text."""
    if hasattr(value, 'tolist'):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if value is None or is_finite or isinstance(value, int) else str(value)
