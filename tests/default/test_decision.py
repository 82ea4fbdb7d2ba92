"""The decision, as tables of numbers."""

from dataclasses import replace

import numpy as np
import pytest

from mmhcl import InputError
from mmhcl.teaching.decision import doubts
from mmhcl.teaching.decision.forecast import CUES, squashed
from mmhcl.teaching.decision.rule import FittedRule
from mmhcl.teaching.decision.scale import choose_scale
from mmhcl.teaching.evidence.measuring import Candidate, Evidence, Framing, Home
from mmhcl.teaching.plan import Policy, make_plan
from mmhcl.teaching.shifts import describe_shift


def candidate(steadiness=0, certainty=0, share=70, moved=False, steady=75, **facts):
    """``share`` is the first of two classes', in percent. The source's is 70."""
    gains, shares = dict(steadiness=steadiness, certainty=certainty), (share / 100, 1 - share / 100)
    return Candidate('a teacher', gains, shares, moved, dict(steadiness=steady), **facts)


def evidence(*teachers, source=None, **facts):
    facts = dict(can_refine=True, classes='ab') | facts
    return Evidence([source or candidate(mismatch=0.1), *teachers], **facts)


def rule(base=0.0, **settings):
    """A point of steadiness is worth half a point, give or take 3."""
    one = dict(base=base, weights=dict(steadiness=0.5), errors=(-3, 3), limit=40, floor=-1)
    by_setting = dict.fromkeys(('bare', 'prior', 'profile'), one)
    return FittedRule(dict(format_version=1, settings=by_setting), **settings)


@pytest.mark.parametrize(
    ('gains', 'base', 'min_support', 'course', 'chosen'),
    [
        ([1, 4], 0, 0, 'keep', ()),
        ([1, 5], 0, 0, 'bold', (2,)),
        ([1, 5], 0, 1, 'keep', ()),
        ([-1, -8], 3, 0, 'safe', (0,)),
        ([1], 2, 0, 'safe', (0,)),
        ([], 0, 0, 'keep', ()),
        ([-9, 1], 0, None, 'bold', (1, 2)),
        ([900, 1000], 0, 0, 'bold', (2,)),
    ],
    ids=[
        'unsure',
        'sure',
        'stricter',
        'itself',
        'too slight a lead',
        'none',
        'imposed',
        'beyond the limit',
    ],
)
def test_the_best_forecast_teaches_unless_it_may_well_lose(
    gains, base, min_support, course, chosen
):
    decision = rule(base)(evidence(*map(candidate, gains)), min_support)
    assert (decision.course, decision.teachers) == (course, chosen)
    assert all(-40.01 < low < gain <= high < 40.01 for gain, low, high in decision.forecasts)


def test_a_forecast_is_the_sum_unsquashed_and_is_told_with_its_reason():
    plan = make_plan(Policy(rule()), evidence(candidate(2 * squashed(12))))
    assert plan.forecast.gain == pytest.approx(12)
    assert squashed(plan.forecast.low) == pytest.approx(squashed(12) - 3)
    assert f'{plan.forecast.low:+.1f} to' in plan.reasons[-1] and 'steadier' in plan.reasons[-1]


def test_a_signal_of_ones_own_counts():
    found = evidence(replace(candidate(), gains=dict(mine=30)))
    assert rule()(found, 0).teachers == (1,) and not rule(other_signals=0)(found, 0).teachers


def test_only_a_teacher_that_moves_all_statistics_moves_the_students():
    for moved in (False, True):
        assert rule()(evidence(candidate(20, moved=moved)), 0).moves_statistics == moved


def test_forecasters_of_another_version_are_refused():
    with pytest.raises(InputError, match='format_version 1'):
        FittedRule(dict(format_version=2, settings={}))


@pytest.mark.parametrize('seed', range(20))
def test_more_of_a_signal_never_lowers_the_shipped_forecast(seed):
    rng, shipped = np.random.default_rng(seed), FittedRule()
    gains = dict(zip(('steadiness', 'coherence', 'accord'), rng.normal(0, 8, 3), strict=True))
    one = replace(candidate(share=rng.uniform(5, 95), mismatch=rng.uniform(0, 0.2)), gains=gains)
    home = Home(80, (0.7, 0.3), None, True)
    for facts in (dict(can_refine=False), {}, dict(home=home)):
        before = shipped(evidence(one, **facts), 0).forecasts[1]
        for name, gain in gains.items():
            better = replace(one, gains=gains | {name: gain + 2})
            assert shipped(evidence(better, **facts), 0).forecasts[1].low >= before.low
    for forecaster in shipped.forecasters.values():
        assert all(weight * CUES[name][0] > 0 for name, weight in forecaster.weights.items())


@pytest.mark.parametrize(
    ('kinship', 'strangeness', 'prior', 'is_other'),
    [
        (45, 30, 'facebook/dinov2-small', True),
        (70, 99, 'facebook/dinov2-small', False),
        (45, 30, 'mine', True),
        (70, 99, 'mine', True),
    ],
)
def test_a_profile_says_whether_the_subject_is_the_same(kinship, strangeness, prior, is_other):
    facts = dict(home=Home(kinship, (0.7, 0.3), 81.5, True), strangeness=strangeness, prior=prior)
    plan = make_plan(Policy(rule()), evidence(candidate(20, mismatch=0.06), **facts))
    assert (plan.course == 'keep') == (doubts.SUBJECT in plan.doubts) == is_other
    assert ("profile's site, so" in plan.reasons[-1]) == (kinship == 45)
    assert '81.5 mIoU' in plan.reasons[0]


@pytest.mark.parametrize(
    ('teacher', 'facts', 'course', 'doubt'),
    [
        ({}, dict(windows=8, blank=8), 'keep', 'featureless'),
        ({}, dict(windows=20, blank=18), 'keep', 'featureless'),
        ({}, dict(windows=100, blank=70), 'bold', 'featureless'),
        ({}, dict(windows=5), 'bold', 'very few images'),
        ({}, dict(upside_down=30), 'keep', 'upside down'),
        ({}, dict(strangeness=99), 'keep', 'another subject'),
        ({}, dict(strangeness=70, scale=0.5), 'keep', 'another subject'),
        (dict(steady=45), {}, 'keep', 'another subject'),
        (dict(share=0.5), {}, 'keep', 'vanished: a'),
        (dict(certainty=-8), {}, 'bold', 'judges disagree'),
    ],
)
def test_doubts_before_training(teacher, facts, course, doubt):
    found = evidence(candidate(50, **teacher), source=candidate(steady=40, mismatch=0.1), **facts)
    decision = make_plan(Policy(rule()), found)
    assert decision.course == course and len(decision.doubts) == 1 and doubt in decision.doubts[0]


# Strangeness, the source's steadiness, and the best teacher's resemblance and coherence.
SUBJECTS = {
    'streets for retinas': ((99, 62, 55, 36), True),
    'cells for cracks': ((104, 42, 59, 70), True),
    'polyps for retinas': ((74, 66, 66, 34), True),
    'streets for plants': ((50, 75, 35, 84), True),
    'roads for plants': ((81, 77, 97, 46), True),
    'cells of another stain': ((66, 78, 53, 57), False),
    'night': ((69, 96, -24, 80), False),
    'roads': ((69, 65, 100, 32), False),
    'zoom': ((47, 66, 58, 77), False),
    'groupnorm': ((None, 68, 54, 81), False),
    'cracks that the source was blind to': ((78, 47, 68, 26), False),
}


@pytest.mark.parametrize('case', SUBJECTS)
def test_another_subject_keeps_the_source_unless_the_user_knows_better(case):
    (strangeness, steady, resemblance, coherence), is_other = SUBJECTS[case]
    teacher = candidate(20, resemblance=resemblance, mismatch=0.021 if case == 'night' else 0.06)
    teacher.levels['coherence'] = coherence
    found = evidence(
        teacher, source=candidate(steady=steady, mismatch=0.1), strangeness=strangeness
    )
    plan = make_plan(Policy(rule()), found)
    assert plan.doubts == (doubts.SUBJECT,) * is_other
    assert (plan.course == 'keep') == ('--despite-doubts' in plan.reasons[-1]) == is_other
    overruled = make_plan(Policy(rule(), despite_doubts=True), found)
    assert (overruled.course, overruled.doubts) == ('bold', plan.doubts)


def test_retinas_that_fit_the_polyp_model_when_shrunk_are_another_subject():
    found = evidence(candidate(20, mismatch=0.027), strangeness=70, scale=0.5)
    assert make_plan(Policy(rule()), found).doubts == (doubts.SUBJECT,)


def test_a_model_that_goes_by_colour_finds_nothing_strange():
    found = evidence(candidate(20, mismatch=0.01), strangeness=99)
    assert not make_plan(Policy(rule()), found).doubts


@pytest.mark.parametrize(
    ('after', 'words'),
    [
        ((65, 30, 4.5, 0.5), []),
        ((45, 50, 4.5, 0.5), ['a from 70% to 45%, b from 25% to 50%']),
        ((72, 27.8, 0.2, 0), ['vanished: c.']),
    ],
)
def test_doubts_about_class_shares(after, words):
    found = doubts.of_shares('abcd', (70, 25, 4.5, 0.5), after)
    assert len(found) == len(words) and all(map(str.__contains__, found, words))


def test_the_only_foreground_is_watched_however_rare():
    assert doubts.lost_classes('ab', (99.7, 0.3), (99.99, 0.01)) == ['b']
    assert not doubts.lost_classes('ab', (100, 0), (100, 0))
    assert not doubts.lost_classes('ab', (24, 76), (93, 7))  # as the demo's trees at night


@pytest.mark.parametrize(
    ('steadiness', 'mismatches', 'scale'),
    [
        ((62, 70, 77, 75, 60), (0.04, 0.02, 0.01), 1),
        ((77, 75, 62, 50, 40), (0.01, 0.03, 0.2), 0.33),
        ((77, 75, 62, 50, 40), (None, None, None), 0.33),
        ((86, 87, 85, 70, 60), (0.03, 0.006, 0.3), 0.5),
        ((73, 81, 83, 82, 70), (0.1, 0.04, 0.13), 1),
        ((50, 59, 76, 94, 88), (0.3, 0.2, 0.07), 2),
        ((75, 77, 78, 88, 90), (0.2, 0.2, 0.2), 1),
        ((54, 61, 50, 60, 67), (0.3, 0.2, 0.2), 1),
    ],
    ids=[
        'own',
        'enlarged',
        'no BatchNorm',
        'by statistics',
        'only blurred',
        'shrunk',
        'no peak',
        'both',
    ],
)
def test_which_scale_is_chosen(steadiness, mismatches, scale):
    rows = zip((0.33, 0.5, 1, 2, 5), steadiness, (*mismatches, None, None), strict=True)
    assert choose_scale([Framing(*row) for row in rows]) == scale


@pytest.mark.parametrize(
    ('mismatches', 'scale', 'words'),
    [
        ((0.01, 0.01), 1, 'None'),
        ((0.1, 0.02), 1, 'removes 80%'),
        ((0.1, 0.1), 1, 'content'),
        ((0.045, 0.038), 1, 'content'),
        ((0.01, 0.01), 0.33, 'about 3 times'),
    ],
)
def test_how_a_shift_is_told(mismatches, scale, words):
    source, teacher = (candidate(mismatch=mismatch) for mismatch in mismatches)
    found = evidence(teacher, source=source, scale=scale)
    shifted, (sentence,) = describe_shift(make_plan(Policy(rule()), found))
    assert words in sentence and shifted == (words != 'None')


def test_another_mix_than_the_profiles_is_a_shift():
    found = evidence(source=candidate(mismatch=0.01), home=Home(90, (0.4, 0.6), None, True))
    shifted, (sentence,) = describe_shift(make_plan(Policy(rule()), found))
    assert shifted and 'a 70%, not 40%' in sentence
