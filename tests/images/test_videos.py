"""A video gets the command that makes images of it."""

import shlex
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from mmhcl.errors import InputError
from mmhcl.images.finding import find_images


def advice(source):
    with pytest.raises(InputError, match='is a video') as error:
        find_images(source)
    return str(error.value).splitlines()[-1]


@pytest.mark.parametrize('given', ['site/a b.MP4', 'site', 'list.txt'])
def test_a_video_alone_in_a_folder_or_in_a_list(tmp_path, given):
    video = tmp_path / 'site/a b.MP4'
    video.parent.mkdir()
    video.write_bytes(b'\0\0\0\x20ftypisom')
    (tmp_path / 'list.txt').write_text('site/a b.MP4\n')
    frames = f'{tmp_path}/site/a b_frames'
    words = shlex.split(advice(tmp_path / given))
    assert words[:7] == ['mkdir', '-p', frames, '&&', 'ffmpeg', '-i', str(video)]
    assert words[-1] == f'{frames}/%06d.png'


def test_a_video_among_images_is_passed_over(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr('mmhcl.images.finding.warn', warnings.append)
    (tmp_path / 'a.webm').write_bytes(b'\x1aE\xdf\xa3')
    cv2.imwrite(str(tmp_path / 'a.png'), np.zeros((4, 4), np.uint8))
    assert [file.name for file in find_images(tmp_path)] == ['a.png']
    assert 'ffmpeg -i' in warnings[0]


@pytest.mark.skipif(not shutil.which('ffmpeg'), reason='needs ffmpeg')
def test_the_command_runs_as_pasted(tmp_path):
    make = 'ffmpeg -f lavfi -i testsrc=duration=3:size=64x48:rate=5 clip.avi'
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    video = (tmp_path / 'clip.avi').rename(tmp_path / "Bob's 100% $HOME.avi")
    subprocess.run(advice(video), shell=True, check=True, capture_output=True)
    assert len(find_images(tmp_path / "Bob's 100% $HOME_frames")) == 3
