"""Make a downloaded dataset ready for the configs in configs/benchmarks.

Zip files in its folder are unpacked first.
cityscapes, gta5, synthia: write a *_labelTrainIds.png beside each label that lacks one.
acdc, foggy: list each split's images, whose folders hold other images too.
"""

import argparse
from collections.abc import Sequence

from mmhcl.errors import InputError
from mmhcl.io.paths import user_path
from mmhcl.seg.benchmarks.preparation import LABELS, LISTS, prepare


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument('dataset', choices=[*LABELS, *LISTS])
    parser.add_argument('root', type=user_path, help='the folder of the downloads')
    parser.add_argument('--workers', type=int, default=4, help='labels to convert at once')
    args = parser.parse_args(arguments)
    try:
        prepare(args.dataset, args.root, max(args.workers, 1))
    except (InputError, OSError) as error:
        raise SystemExit(f'error: {error}') from error


if __name__ == '__main__':
    main()
