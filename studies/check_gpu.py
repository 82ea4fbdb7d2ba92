"""All that needs a GPU, in ten minutes, with the results in one JSON file.

With --device cpu, every part is rehearsed at a small size, and the figures mean nothing.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import torch

FORMAT_VERSION = 1
ROOT = Path(__file__).resolve().parents[1]
TASKS = Path(os.environ.get('MMHCL_TASKS', ROOT.parent / 'shared')).absolute()
SCORED = dict(  # a task's model and data
    dusk=('camvid_day', 'camvid/dusk'),
    chase=('hrf', 'fundus/chase'),
)
LARGE = ('deeplabv3plus-r101', 'segformer-b5')
MAX_DIFFERENCE = 1.0  # points of mIoU, from the CPU's
SMALL_RUN = shlex.split('--size 64 128 --crop 64 64 --images 2 --iters 2 --short --prior none')


class Check:
    """Each part is a process of its own, so that a failure or a timeout loses no other's result."""

    def __init__(self, device: str, seconds: float, folder: Path) -> None:
        self.device, self.folder = device, folder
        self.rehearses = device == 'cpu'
        self.deadline = time.monotonic() + seconds

    def python(self, *words: object, may_fail: bool = False) -> None:
        command = [sys.executable, *map(str, words)]
        env = dict(os.environ, MMHCL_TASKS=str(TASKS), MMHCL_TEST_DEVICE=self.device)
        with subprocess.Popen(command, cwd=ROOT, env=env, start_new_session=True) as process:
            try:
                process.wait(max(self.deadline - time.monotonic(), 0))
            finally:
                if process.poll() is None:  # with its workers
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode and not may_fail:
            raise subprocess.CalledProcessError(process.returncode, command)

    def measured(self, *words: object) -> dict:
        (self.folder / 'part.json').unlink(missing_ok=True)  # an earlier part's
        self.python(*words, '--device', self.device, '--json', self.folder / 'part.json')
        return json.loads((self.folder / 'part.json').read_text(encoding='utf-8'))

    def tests(self) -> dict:
        report = self.folder / 'tests.xml'
        self.python('-m', 'pytest', '-q', '-m', 'gpu', f'--junitxml={report}', may_fail=True)
        counts = ElementTree.parse(report).getroot()[0].attrib
        total, skipped = int(counts['tests']), int(counts['skipped'])
        failed = int(counts['failures']) + int(counts['errors'])
        result = dict(passed=total - skipped - failed, failed=failed, skipped=skipped)
        return result if result['passed'] and not failed else dict(result, fault='tests failed')

    def steps(self) -> dict:
        small = ['--models', 'resnet18', '--steps', 1] * self.rehearses
        return self.measured('studies/benchmark_speed.py', '--no-whole-run', *small)

    def task(self, name: str) -> dict:
        """The default's score, against the leaderboard's on the CPU at the same seed."""
        if not (TASKS / 'models').is_dir():
            return dict(skipped=f'there are no shared tasks in {TASKS}')
        (model, data), out = SCORED[name], self.folder / name
        config, data = f'configs/_base_/models/{model}.py', TASKS / 'data' / data
        inputs = config, TASKS / f'models/{model}.pth', data / 'adapt/images'
        small = ['--iters', 0, '--prior', 'none'] * self.rehearses
        self.python('-m', 'mmhcl', 'adapt', *inputs, '--out', out, '--device', self.device, *small)
        scored = config, out / 'adapted.pth', data / 'test/images', data / 'test/labels'
        score = self.measured('-m', 'mmhcl', 'evaluate', *scored)['mIoU_present']
        runs = json.loads((ROOT / 'docs/results/shared.json').read_text(encoding='utf-8'))['runs']
        wanted = name, 'source' if self.rehearses else 'default', 0
        (on_cpu,) = (r['mIoU'] for r in runs if (r['task'], r['method'], r['seed']) == wanted)
        prior = json.loads((out / 'report.json').read_text(encoding='utf-8'))['prior']
        result = dict(mIoU=score, mIoU_on_cpu=on_cpu, prior=prior)
        if abs(score - on_cpu) > MAX_DIFFERENCE:
            result['fault'] = f"the score is more than {MAX_DIFFERENCE:g} from the CPU's"
        return result

    def whole_run(self, model: str) -> dict:
        return self.measured('studies/benchmark_run.py', model, *SMALL_RUN * self.rehearses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--device', default='cuda', help='cuda, cuda:N, or cpu to rehearse')
    parser.add_argument('--minutes', type=float, default=10, help='later parts are cut off')
    parser.add_argument('--json', type=Path, default=Path('work_dirs/gpu.json'), metavar='FILE')
    args = parser.parse_args()
    if args.device != 'cpu' and not torch.cuda.is_available():
        sys.exit('torch sees no GPU. To rehearse without one, run: make test-gpu DEVICE=cpu')
    name = 'cpu' if args.device == 'cpu' else torch.cuda.get_device_name(args.device)
    result = dict(format_version=FORMAT_VERSION, device=name, torch=torch.__version__, parts={})
    args.json.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as folder:
        check = Check(args.device, 60 * args.minutes, Path(folder))
        parts = [('tests', check.tests), ('steps', check.steps)]
        parts += [(task, check.task, task) for task in SCORED]
        parts += [(model, check.whole_run, model) for model in LARGE]
        for part, measure, *arguments in parts:
            print(f'== {part}', flush=True)
            started = time.monotonic()
            try:
                outcome = measure(*arguments)
            except subprocess.TimeoutExpired:
                outcome = dict(fault='time ran out; raise --minutes')
            except (subprocess.CalledProcessError, FileNotFoundError) as error:
                outcome = dict(fault=str(error))
            result['parts'][part] = dict(outcome, part_seconds=round(time.monotonic() - started))
            args.json.write_text(json.dumps(result, indent=1) + '\n', encoding='utf-8')
    print(f'Wrote {args.json}')
    if faults := [
        f'{part}: {one["fault"]}' for part, one in result['parts'].items() if 'fault' in one
    ]:
        sys.exit('\n'.join(faults))


if __name__ == '__main__':
    main()
