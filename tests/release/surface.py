"""What the importable mmhcl shows its users, as plain values that JSON can hold."""

import argparse
import importlib
import inspect
import json
import runpy
from unittest import mock

# What docs/development.md calls stable, and what the docs' examples use.
NAMES = {
    'mmhcl': 'adapt evaluate predict register_all_modules InputError __version__',
    'mmhcl.cli': 'main',
    'mmhcl.apis.evaluate': 'Scorer Scorer.confusions',
    'mmhcl.evaluation.scores': 'class_areas mean_iou_present',
    'mmhcl.losses': 'HisNCELoss HisNCELoss.forward HisSTLoss HisSTLoss.forward',
    'mmhcl.losses.utils': 'masked_mean',
    'mmhcl.methods': 'Method Method.objective Method.freeze',
    'mmhcl.registry': 'METHODS',
    'mmhcl.seg.adapters': 'HEAD_ADAPTERS DenseOutput',
    'mmhcl.views': 'Batch.valid_at',
}
REGISTRIES = {
    'mmengine.registry': 'DATA_SAMPLERS HOOKS LOOPS MODELS MODEL_WRAPPERS OPTIM_WRAPPERS',
    'mmseg.registry': 'DATASETS METRICS MODELS',
    'mmhcl.registry': 'METHODS',
    'mmhcl.seg.adapters': 'HEAD_ADAPTERS',
}


def find(path):
    """The object at ``module:attribute.attribute``."""
    module, _, names = path.partition(':')
    found = importlib.import_module(module)
    for name in names.split('.'):
        found = getattr(found, name)
    return found


def arguments(thing):
    """Its signature without annotations, as in ``['images', '*', 'seed=0']``."""
    if not callable(thing) or inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    signature = inspect.signature(thing)
    words = []
    for one in signature.parameters.values():
        if one.kind is one.KEYWORD_ONLY and not any(word.startswith('*') for word in words):
            words.append('*')
        words.append(str(one.replace(annotation=one.empty)))
    parent = thing.__mro__[1] if inspect.isclass(thing) else object
    if '**kwargs' in words and parent.__module__.startswith('mmhcl.'):  # spell out what they take
        inherited = [w for w in arguments(parent) if w.split('=')[0] not in signature.parameters]
        words = [*words[:-1], '*', *inherited, *(w for w in arguments(parent) if w == '**kwargs')]
    return list(dict.fromkeys(words))


def registered():
    """The arguments of all that mmhcl has registered, by registry and name."""
    return {
        f'{module}:{registry} {name}': arguments(thing) if inspect.isclass(thing) else []
        for module, registries in REGISTRIES.items()
        for registry in registries.split()
        for name, thing in find(f'{module}:{registry}').module_dict.items()
        if thing.__module__.startswith('mmhcl.')
    }


class _Parsed(BaseException):
    pass


def parser_of(start):
    """The parser that ``start`` would read the command line with."""

    def stop(parser, *args, **kwargs):
        raise _Parsed(parser)

    with mock.patch.object(argparse.ArgumentParser, 'parse_args', stop):
        try:
            start()
        except _Parsed as parsed:
            return parsed.args[0]


def flags(parser, command):
    """Each flag's settings, by command. A positional argument goes by its position."""
    found = {}
    positional = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                found.update(flags(child, f'{command} {name}'))
        elif action.default != argparse.SUPPRESS or '--version' in action.option_strings:
            settings = dict(nargs=action.nargs, default=action.default, required=action.required)
            settings['choices'] = list(action.choices or ())
            for flag in action.option_strings or [positional.index(action)]:
                found[f'{command} {flag}'] = json.loads(json.dumps(settings, default=str))
    return found


def flags_of(command, root):
    """The flags of ``mmhcl``, or of a script under ``root``."""
    if command == 'mmhcl':
        return flags(parser_of(lambda: find('mmhcl.cli:main')([])), command)
    script = str(root / command)
    return flags(parser_of(lambda: runpy.run_path(script, run_name='__main__')), command)


def keys(value, key=''):
    """The dotted keys of nested settings, down to lists of plain values."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict) or not value:
        return [key]
    return [leaf for k, v in value.items() for leaf in keys(v, f'{key}.{k}'.lstrip('.'))]
