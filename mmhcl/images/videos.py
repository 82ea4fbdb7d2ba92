"""Videos, which are not read, and the command that makes images of one."""

import shlex
from pathlib import Path

_SUFFIXES = ('.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.mpg', '.mpeg', '.wmv', '.mts')


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def video_advice(path: Path) -> str:
    """For an absolute path, which ffmpeg can't take for an option or a protocol."""
    folder = path.with_name(f'{path.stem}_frames')
    pattern = str(folder).replace('%', '%%') + '/%06d.png'
    extract = ['ffmpeg', '-i', str(path), '-vf', 'fps=1', pattern]
    return (
        f'{path} is a video, and mmhcl takes images. This saves one frame a second in a folder:\n'
        f'  mkdir -p {shlex.quote(str(folder))} && {shlex.join(extract)}'
    )
