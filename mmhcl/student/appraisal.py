"""What the final weights are estimated to have gained."""

from dataclasses import dataclass

from mmhcl.estimation import Estimate, Estimator, Survey
from mmhcl.estimation.reading import teaching_of
from mmhcl.estimation.survey import draw, windows_of
from mmhcl.ranks import agreed
from mmhcl.teaching.decision import doubts
from mmhcl.teaching.profile import Profile

from .state import RunState


@dataclass
class Appraisal:
    num_windows: int
    profile: Profile | None

    def __call__(self, run: RunState) -> None:
        """Put the source back if the whole interval is a loss. A user's labels know better."""
        if (run.findings.labels or {}).get('images') or run.is_source():
            return
        if not (found := agreed(self._estimate(run))):
            return
        run.findings.estimate, gain = found, Estimate(**found['gain'])
        if run.findings.from_origin and not run.steps:
            if gain.mIoU < 0:  # no teacher and no guard speak for the untrained original
                run.keep_source(f'The original is estimated to gain {gain:+.1f}, so yours is kept.')
        elif gain.high < 0 and run.heeds_doubts:
            run.keep_source(
                f'The trained model is estimated to gain {gain:+.1f}, so the source is kept. '
                + doubts.OVERRULE
            )

    def _estimate(self, run: RunState) -> dict | None:
        targets, seed, model = run.sample.dataset, run.sample.seed, run.model
        names = draw([file.name for file in targets.files], self.num_windows, seed)
        indices = windows_of(targets, names, self.num_windows, seed)
        if not (survey := Survey.of(run.sample, indices, run.prior, self.profile)):
            return None
        before = survey.read(model.load_source(), model.view.mirror, teaching_of(model.source_meta))
        after = survey.read(model.dense, model.view.mirror, run.teaching)
        estimator, size = Estimator.shipped(survey.basis), len(targets)
        return dict(
            basis=survey.basis,
            source=estimator(before, size)._asdict(),
            adapted=estimator(after, size)._asdict(),
            gain=estimator.difference(after, before, size)._asdict(),
        )
