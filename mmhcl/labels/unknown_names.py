"""What to tell a user whose labels have names that the model lacks."""

import difflib
import json
import shlex
from collections.abc import Sequence

from mmhcl.io.wording import abridge

from .label_space import NO_CLASS, LabelSpace, class_key, is_background


def advise_on_names(unknown: Sequence[str], held: Sequence[str], space: LabelSpace) -> str:
    """List both sides, and show the options that mend it. ``held`` are all the labels' names."""
    classes, taken = list(space.names), set(map(class_key, held))
    free = {class_key(name): name for name in classes if not is_background(name)}
    free = {key: name for key, name in free.items() if key not in taken}
    guesses = []
    for name in unknown:
        is_only = len(unknown) == len(free) == 1
        if near := difflib.get_close_matches(class_key(name), free, 1, 0 if is_only else 0.6):
            classes[classes.index(own := free.pop(near[0]))] = name
            guesses.append(f'takes {name!r} for {own!r}')
        else:
            classes.append(name)
            guesses.append(f'scores {name!r} as always missed')
    places = [None if index == NO_CLASS else index for index in space.from_model]
    label_map = json.dumps(dict(classes=classes, map=places), ensure_ascii=False)
    options = ' '.join(f'--add-class {shlex.quote(name)}' for name in unknown[:20])
    return (
        f'The labels have {abridge(held, 20)}; the classes to score are {abridge(space.names, 20)}.'
        f'\nTo teach the model what it lacks, run `mmhcl adapt` with {options}'
        '\nOr rename it in the labels (to "void", to ignore it). Or pass --label-map FILE, whose '
        f"`map` gives each of the model's classes its place in `classes`. This one "
        f'{abridge(guesses, 20)}:\n{label_map}'
    )
