"""Labels that steps of the user's own pipeline read."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.images.headers import check_size, open_picture, read_header
from mmhcl.io.wording import ranges

from .label_files import Value, find_unpainted, read_label_file
from .label_space import NO_CLASS, LabelSpace
from .legends import LegendFinder
from .named_values import name_values


class PipedLabels:
    """As ``Labels``, with ``run`` taking the paths of an image and its label to the classes."""

    def __init__(
        self,
        pairs: Mapping[ImageFile, Path],
        space: LabelSpace,
        run: Callable[[Path, Path], np.ndarray],
        partial: bool = False,
    ) -> None:
        self._partial = partial
        self._images = {label: file.path for file, label in pairs.items()}
        self._run, self._space, self._count = run, space, len(space.names)
        self.shapes: dict[Path, tuple[int, ...]] = {}
        self.remarks: list[str] = []
        is_blank = True
        for path in self._images:
            if path.is_file():
                check_size(path, read_header(path).size)
            classes = self.read(path)
            self.shapes[path] = classes.shape
            is_blank &= bool((classes == NO_CLASS).all())
        if is_blank:
            raise InputError(
                f"The config's pipeline ignores every pixel of {path} and any other labels, so "
                'there is nothing to score.'
            )

    def contradict(self, legend: LegendFinder) -> bool:
        """Whether the files' tables name a class for some value, which the steps never give it."""
        surveys: dict[tuple, dict[Path, set[Value]]] = defaultdict(dict)
        given: dict[tuple, set[int]] = defaultdict(set)
        for path in filter(legend, self._images):
            with suppress(InputError):  # a form that only the steps can read
                file, classes = read_label_file(path, self._partial), self.read(path)
                if classes.shape == file.codes.shape:
                    surveys[legend(path), file.kind][path] = set(file.values.values())
                    for code, value in file.values.items():
                        given[legend(path), value].update(np.unique(classes[file.codes == code]))
        for (table, _), survey in surveys.items():
            named = name_values(table, survey, self._space)
            if named and any(one not in given[table, v] for v, one in named.matches().items()):
                return True
        return False

    def read(self, path: Path) -> np.ndarray:
        """The HxW class indices of one of the files; ``NO_CLASS`` where it is ignored."""
        classes = self._run(self._images[path], path)
        if classes.ndim == 3 and classes.shape[2] == 1:
            classes = classes[..., 0]
        if classes.ndim != 2:
            raise InputError(
                f"The config's pipeline leaves {path} with several channels. If it is a colour "
                'mask, pass --label-format colours.'
            )
        if self._partial and path.suffix.lower() in ('.png', '.gif', '.webp'):
            with open_picture(path) as image:
                unpainted = find_unpainted(image)
            if unpainted is not None and unpainted.shape == classes.shape:
                classes[unpainted] = NO_CLASS
        if (wrong := (classes < NO_CLASS) | (classes >= self._count)).any():
            unknown = ranges(set(np.unique(classes[wrong]).tolist()))
            raise InputError(
                f"After the config's pipeline, {path} holds ids out of range: "
                f'{unknown}. There are {self._count} classes.'
            )
        return classes
