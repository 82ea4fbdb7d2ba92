"""What each name of ``--method`` stands for. Plain data, so that ``--help`` can list them.

A recipe has a ``method``, its ``custom_hooks``, an ``optimizer`` and ``iters``, the length of a
run on a small folder. With ``whole_images``, small images are trained on uncropped. A config file
with the same keys is a recipe too. New hooks go last, since users address hooks by number too.
"""

import copy
from typing import Any

ADABN = dict(type='AdaBNHook')
SNAPSHOT = dict(type='SnapshotHook', interval=50)
POLY = dict(type='PolyLR', by_epoch=False)


def _recipe(method: dict, hooks: list[dict], lr: float | None, iters: int = 100) -> dict[str, Any]:
    optimizer = dict(type='AdamW', lr=lr, weight_decay=0.01)
    return dict(method=method, custom_hooks=hooks, optimizer=optimizer, iters=iters)


# Defaults of classes. A config names them too, so that options can reach into them.
TAUGHT: dict[str, Any] = dict(
    hisst={},
    hisnce_probability=0.25,
    dice=dict(type='ClassDiceLoss', loss_weight=0.25),
    mix=dict(type='ClassMixView'),
    augment=dict(type='PhotometricView'),
)
RULE = dict(type='FittedRule')
PRIOR = dict(type='DINOv2Prior', name='facebook/dinov2-small', optional=True)
# Distillation ties the answers alone. Tying the features too keeps more of an old site.
REHEARSAL = dict(hisnce=dict(loss_weight=0.03))

DEFAULT: dict[str, Any] = dict(
    _recipe(
        dict(type='TaughtHCL', hisnce=dict(loss_weight=0.05), **TAUGHT),
        [
            dict(type='TeacherHook', rule=RULE, prior=PRIOR),
            dict(type='ImitationHook'),
            dict(type='AdaBNHook', num_batches=4),
            dict(type='HistoryEMAHook', decay=0.97),
            dict(type='WeightAverageHook'),
            dict(type='GuardHook'),
            dict(type='EstimateHook'),
            dict(type='OriginHook'),
        ],
        lr=None,  # chosen from the size of the model's weights
        iters=250,
    ),
    whole_images=True,
    param_scheduler=[
        dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=10),
        POLY,
    ],
)

# What the code of HCL's authors does, where it departs from their equations.
REFERENCE_HOOKS: list[dict] = [
    dict(
        type='TeacherHook',  # the source as it is, unjudged
        teachers=[{}],
        min_support=None,
        signals=[],
        num_batches=1,
        scales=(1.0, 1.25),
        balance=0.0,
        edges=0.0,
        prior=None,
        scale=1.0,
        moves_statistics=True,
    ),
    dict(type='RestartedEMAHook', decay=0.996, interval=300, norm_stats='batch'),
    dict(type='SnapshotHook', interval=300, norm_stats='batch'),
]

RECIPES: dict[str, dict[str, Any]] = {
    'default': DEFAULT,
    'hcl': _recipe(dict(type='HCL'), [ADABN, SNAPSHOT], lr=3e-5),
    'hcl-reference': _recipe(dict(type='ReferenceHCL'), REFERENCE_HOOKS, lr=3e-5),
    'hcid': _recipe(dict(type='HCID'), [ADABN, SNAPSHOT], lr=3e-6),
    'hccd': _recipe(dict(type='HCCD'), [ADABN, SNAPSHOT], lr=3e-6),
    'source': _recipe(dict(type='Method'), [], lr=0.0, iters=0),
    'adabn': _recipe(dict(type='Method'), [ADABN], lr=0.0, iters=0),
    'tent': _recipe(dict(type='Tent'), [], lr=3e-4),
    'self-training': _recipe(dict(type='SelfTraining'), [], lr=3e-5),
    'mean-teacher': _recipe(
        dict(type='MeanTeacher', augment=dict(type='PhotometricView')),
        [ADABN, dict(type='HistoryEMAHook')],
        lr=3e-5,
    ),
    'shot': _recipe(dict(type='SHOT'), [], lr=3e-5),
}


def recipe_config(name: str) -> tuple[dict, list[dict], dict, list[dict] | None, dict]:
    """A recipe's ``model, custom_hooks, optim_wrapper, param_scheduler, train_cfg``."""
    recipe = copy.deepcopy({'param_scheduler': [POLY], **RECIPES[name]})
    return (
        dict(method=recipe['method']),
        recipe['custom_hooks'],
        dict(optimizer=recipe['optimizer']),
        recipe['param_scheduler'] if recipe['iters'] else None,
        dict(max_iters=recipe['iters'], history_amp=True),
    )
