"""Which label file belongs to which image."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile, walk
from mmhcl.io.paths import real_path, user_path
from mmhcl.io.wording import abridge, warn

from .cityscapes import LABEL_IDS_ENDING

#: Where exports keep their masks: LabelMe's earlier ones; VOC's, as CVAT's are; Supervisely's.
MASK_FOLDERS = ('SegmentationClassPNG', 'SegmentationClass', 'masks_machine')
#: What Roboflow adds to the name of an image: its old extension, and a hash.
ROBOFLOW_ENDING = re.compile(r'(?i)(_(jpe?g|png|bmp|tiff?|webp|heic))?\.rf\.[0-9a-z]+')
_LOSSLESS = ('.png', '.tif', '.tiff', '.bmp', '.gif', '.pgm', '.ppm', '.webp')
_LOSSY = ('.jpg', '.jpeg')
# Cityscapes with its foggy and rainy versions; ACDC and Dark Zurich.
_CAMERA_ENDING = re.compile(r'_(leftImg8bit.*|rgb_anon)$')
_ANNOTATIONS = ('_gtFine', '_gt', '_gtCoarse')
_LABEL_ENDINGS = ('_labelTrainIds', '', LABEL_IDS_ENDING, '_mask', '_label', '_gt', '_seg', '_L')


def pair_labels(
    images: Sequence[ImageFile],
    labels: str | os.PathLike,
    suffixes: Sequence[tuple[str, str]] = (),
    skip_unlabelled: bool = False,
) -> dict[ImageFile, Path]:
    """Find each image's label in the folder ``labels``, or take that file for a lone image.

    ``suffixes`` holds the config's ``(img_suffix, seg_map_suffix)``. An image without a label
    is an error unless ``skip_unlabelled``, and so is any doubt about which label is meant.
    """
    root = user_path(labels)
    if os.path.isfile(root):
        if len(images) > 1:
            raise InputError(f'{root} is one file, but {len(images)} images need labels.')
        return {images[0]: root}
    pairs, root, _ = match_masks(images, root, suffixes)
    # Labels that lie among the images were listed as images too.
    used = {real_path(label) for label in pairs.values()}
    images = [image for image in images if image in pairs or real_path(image.path) not in used]
    check_all_labelled(images, pairs, root, skip_unlabelled, are_masks=True)
    return pairs


def check_all_labelled(
    images: Sequence[ImageFile],
    labelled: Collection[ImageFile],
    root: Path,
    skip_unlabelled: bool,
    are_masks: bool = False,
) -> None:
    """Stop at images that have no label in ``root``, or only warn if ``skip_unlabelled``."""
    if not (missing := [image for image in images if image not in labelled]):
        return
    names = abridge(image.name for image in missing)
    fault = f'{len(missing)} of {len(images)} images have no label in {root}'
    if not (skip_unlabelled and labelled):
        expected = PurePosixPath(missing[0].name).with_suffix('.png')
        advice = f' Expected a file such as {expected}.' if are_masks else ''
        advice += ' To score only the others, pass --skip-unlabelled.' if labelled else ''
        raise InputError(f'{fault}: {names}.{advice}')
    warn(f'{fault}, and are not scored: {names}.')


def pair_few_labels(
    images: Sequence[ImageFile], labels: str | os.PathLike, suffixes: Sequence[tuple[str, str]] = ()
) -> dict[ImageFile, Path]:
    """As :func:`pair_labels`, but any image may lack a label, and no label may lack an image."""
    root = user_path(labels)
    if os.path.isfile(root):
        return pair_labels(images, root)
    pairs, root, files = match_masks(images, root, suffixes)
    used = {real_path(path) for path in (*pairs.values(), *(image.path for image in images))}
    # Cityscapes and its kin keep colours and instances beside each label.
    frames = tuple(path.stem.rpartition('_')[0] for path in pairs.values() if '_gt' in path.stem)
    frames = tuple(frame + '_' for frame in frames if frame.endswith(_ANNOTATIONS))
    if stray := [f for f in files if real_path(f) not in used and not f.stem.startswith(frames)]:
        raise InputError(
            f'No image matches the label {abridge(map(str, stray), 3)}. A label takes the name of '
            f'its image, such as {PurePosixPath(images[0].name).with_suffix(".png")}, and that '
            'image must be among those to adapt to.'
        )
    if not pairs:
        raise InputError(f'The label folder {root} holds no label, such as a PNG file.')
    return pairs


def match_masks(
    images: Sequence[ImageFile], root: Path, suffixes: Sequence[tuple[str, str]]
) -> tuple[dict[ImageFile, Path], Path, list[Path]]:
    """The pairs, the folder that holds the labels, and all the files in it that could be one."""
    if not os.path.isdir(root):
        raise InputError(f'The label folder {root} does not exist.')
    root = next(filter(os.path.isdir, (root / name for name in MASK_FOLDERS)), root)
    by_stem = _index(root, [_extension(label_suffix) for _, label_suffix in suffixes])
    found = {image: _find(image, root, by_stem, suffixes) for image in images}
    pairs = {image: label for image, label in found.items() if label is not None}
    _refuse_shared_labels(pairs)
    return pairs, root, [*dict.fromkeys(path for paths in by_stem.values() for path in paths)]


def list_files(root: Path) -> list[Path]:
    try:
        return [*walk(root, repeats=True)]
    except OSError as error:
        raise InputError(f'Cannot read {error.filename or root}: {error.strerror}.') from error


def _index(root: Path, extensions: Sequence[str]) -> dict[str, list[Path]]:
    by_stem, paths = defaultdict(list), list_files(root)
    # Beside their masks, LabelMe and Supervisely keep the images, and views of the masks.
    labelme = {path.parent for path in paths if path.name == 'label_viz.png'}
    datasets = {path.parent.parent for path in paths if path.parent.name == 'masks_machine'}
    roboflow = {path.parent for path in paths if path.name == '_classes.csv'}
    masks = {path for path in paths if path.parent in roboflow and path.stem.endswith('_mask')}
    for path in paths:
        if path.parent in roboflow and path.with_name(f'{path.stem}_mask.png') in masks:
            continue  # Roboflow's copy of an image
        if path in masks and ROBOFLOW_ENDING.search(path.stem):
            by_stem[_composed(ROBOFLOW_ENDING.sub('', path.stem))].append(path)
        if path.parent in labelme:
            if path.name == 'label.png':
                by_stem[_composed(path.parent.name.removesuffix('_json'))].append(path)
        elif path.parent.name != 'masks_machine' and datasets.intersection(path.parents[1:3]):
            continue
        elif path.suffix.lower() in (*_LOSSLESS, *_LOSSY, *extensions):
            by_stem[_composed(path.stem)].append(path)
    return dict(by_stem)


def _extension(suffix: str) -> str:
    return '.' + suffix.rpartition('.')[2].lower()


def _find(
    image: ImageFile,
    root: Path,
    by_stem: dict[str, list[Path]],
    suffixes: Sequence[tuple[str, str]],
) -> Path | None:
    candidates = [
        [path for path in by_stem.get(_composed(stem), ()) if _may_label(path, image)]
        for stem in _label_stems(PurePosixPath(image.name), suffixes)
    ]
    for fits in (_mirrors, _nests):
        for paths in candidates:
            matches = [path for path in paths if fits(path.parent.relative_to(root), image)]
            for preferred in ([_extension(suffix) for _, suffix in suffixes], _LOSSLESS):
                matches = [path for path in matches if path.suffix.lower() in preferred] or matches
            matches = list({real_path(path): path for path in matches}.values())
            if len(matches) > 1:
                raise InputError(
                    f'Both {matches[0]} and {matches[1]} could be the label of {image.path}. '
                    "Keep one, in a folder that mirrors the image's."
                )
            if matches:
                return matches[0]
    return None


def _may_label(path: Path, image: ImageFile) -> bool:
    """An image is not its own label, nor is the photo beside a label that label's label."""
    if real_path(path.parent) != real_path(image.path.parent):
        return True
    return path.name != image.path.name and path.suffix.lower() not in _LOSSY


def _label_stems(name: PurePosixPath, suffixes: Sequence[tuple[str, str]]) -> Iterator[str]:
    """The names that the image's label may have, without extension, the most telling first."""
    yield name.name  # how `predict` keeps the masks of a.jpg and a.png apart
    for image_suffix, label_suffix in suffixes:
        old, new = (suffix.rpartition('.')[0] for suffix in (image_suffix, label_suffix))
        if name.stem.endswith(old):
            yield name.stem.removesuffix(old) + new
    frame = _CAMERA_ENDING.sub('', name.stem)
    if frame != name.stem:
        for annotation in _ANNOTATIONS:
            yield f'{frame}{annotation}_labelTrainIds'
            yield f'{frame}{annotation}{LABEL_IDS_ENDING}'
    for ending in _LABEL_ENDINGS:
        yield name.stem + ending


def _mirrors(label_folder: Path, image: ImageFile) -> bool:
    if label_folder.name == 'masks_machine':
        label_folder = label_folder.with_name('img')
    return _parts(label_folder) == _parts(Path(image.name).parent)


def _nests(label_folder: Path, image: ImageFile) -> bool:
    """Whether one side only has more folders above it, as with flat labels or a list file."""
    label = _parts(label_folder)
    named, whole = _parts(Path(image.name).parent), _parts(image.path.absolute().parent)
    return _ends_with(whole, label) or _ends_with(label, named)


def _ends_with(parts: tuple[str, ...], end: tuple[str, ...]) -> bool:
    return not end or parts[-len(end) :] == end


def _parts(folder: Path) -> tuple[str, ...]:
    return tuple(map(_composed, folder.parts))


def _composed(name: str) -> str:
    """macOS and other systems spell accented names differently."""
    return unicodedata.normalize('NFC', name)


def _refuse_shared_labels(pairs: dict[ImageFile, Path]) -> None:
    owners: dict[Path, ImageFile] = {}
    for image, label in pairs.items():
        owner = owners.setdefault(label, image)
        # Foggy Cityscapes renders each frame at several densities, with one label.
        if owner != image and not ('_leftImg8bit_' in image.name and '_gt' in label.name):
            raise InputError(
                f'{label} could be the label of {owner.name} or of {image.name}. Give each '
                f'image its own, such as {owner.name}.png and {image.name}.png.'
            )
