"""The decision, as tables of numbers."""

import pytest

from mmhcl.teaching.decision import doubts
from mmhcl.teaching.decision.rule import BurdenRule, choose_scale
from mmhcl.teaching.evidence.measuring import Candidate, Evidence, Framing
from mmhcl.teaching.plan import Policy, make_plan
from mmhcl.teaching.shifts import describe_shift


def candidate(steadiness=0, certainty=0, share=70, moved=False, steady=75, **facts):
    """``share`` is the first of two classes', in percent. The source's is 70."""
    gains, shares = dict(steadiness=steadiness, certainty=certainty), (share / 100, 1 - share / 100)
    return Candidate('a teacher', gains, shares, moved, dict(steadiness=steady), **facts)


def evidence(*teachers, source=None, **facts):
    facts = dict(can_refine=True, classes='ab') | facts
    return Evidence([source or candidate(mismatch=0.1), *teachers], **facts)


@pytest.mark.parametrize(
    ('gains', 'min_support', 'chosen'),
    [
        ([(1, 1), (0, 2)], 3, ()),
        ([(-5, 30)], 3, ()),
        ([(-1, 30)], 3, (1,)),
        ([(5, 5), (10, 2), (3, 3)], 3, (2, 1)),
        ([(-5, 0), (1, 1)], None, (1, 2)),
        ([], 3, ()),
    ],
    ids=['too little', 'shakier', 'within noise', 'the weak one is dropped', 'imposed', 'none'],
)
def test_which_teachers_have_support(gains, min_support, chosen):
    decision = BurdenRule()(
        evidence(*(candidate(*x) for x in gains), can_refine=False), min_support
    )
    assert decision.teachers == chosen and decision.course == ('bold' if chosen else 'keep')


# Each teacher is (steadiness, certainty, share, whether its statistics moved).
COURSES = {
    'no more than chance': ([(2, 2, 70)], 'safe', (0,), False),
    'a small change needs little': ([(3, 3, 69)], 'bold', (1,), False),
    'a large change needs more': ([(5, 5, 40)], 'safe', (0,), False),
    'and may have it': ([(10, 10, 40)], 'bold', (1,), False),
    'surer but shakier': ([(-5, 30, 70)], 'safe', (0,), False),
    'statistics that move no class': ([(8, 0, 68), (8, 1, 66, True)], 'bold', (2, 1), True),
    'statistics that earn their change': ([(3, 0, 68), (25, 5, 58, True)], 'bold', (2,), True),
    'statistics that import a class mix': ([(5, 5, 63), (9, 7, 53, True)], 'safe', (0,), False),
    'even with a lucky draw of crops': ([(7, 10, 65), (12, 15, 55.7, True)], 'safe', (0,), False),
    'a curve that goes part of that way': ([(9.5, 6, 65), (13, 10, 56, True)], 'safe', (0,), False),
    'a look that is beyond doubt even so': ([(18, 5, 50), (9, 8, 36, True)], 'bold', (1,), False),
}


@pytest.mark.parametrize('case', COURSES)
def test_the_more_a_teacher_changes_the_more_evidence_it_needs(case):
    rows, *expected = COURSES[case]
    decision = BurdenRule()(evidence(*(candidate(*row) for row in rows)), 3)
    assert [decision.course, decision.teachers, decision.moves_statistics] == expected
    assert not decision.doubts


@pytest.mark.parametrize(
    ('mismatches', 'resemblance', 'facts', 'course'),
    [
        ((0.1, 0.1), 90, {}, 'safe'),
        ((0.025, 0.008), 90, {}, 'safe'),
        ((0.025, 0.02), 90, {}, 'keep'),
        ((None, None), 90, {}, 'keep'),
        ((0.1, 0.1), 50, {}, 'keep'),
        ((0.1, 0.1), 90, dict(can_refine=False), 'keep'),
        ((0.0, 0.0), 90, dict(can_refine=False, scale=0.4), 'bold'),
    ],
    ids=['shifted', 'in look', 'noise', 'no BatchNorm', 'fickle', 'no prior', 'rescaled'],
)
def test_when_the_source_teaches_itself(mismatches, resemblance, facts, course):
    teacher = candidate(mismatch=mismatches[1], resemblance=resemblance)
    decision = BurdenRule()(evidence(teacher, source=candidate(mismatch=mismatches[0]), **facts), 3)
    assert decision.course == course and not decision.moves_statistics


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
    decision = make_plan(Policy(BurdenRule()), found)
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
    plan = make_plan(Policy(BurdenRule()), found)
    assert plan.doubts == (doubts.SUBJECT,) * is_other
    assert (plan.course == 'keep') == ('--despite-doubts' in plan.reasons[-1]) == is_other
    overruled = make_plan(Policy(BurdenRule(), despite_doubts=True), found)
    assert (overruled.course, overruled.doubts) == ('bold', plan.doubts)


def test_retinas_that_fit_the_polyp_model_when_shrunk_are_another_subject():
    found = evidence(candidate(20, mismatch=0.027), strangeness=70, scale=0.5)
    assert make_plan(Policy(BurdenRule()), found).doubts == (doubts.SUBJECT,)


def test_a_model_that_goes_by_colour_finds_nothing_strange():
    found = evidence(candidate(20, mismatch=0.01), strangeness=99)
    assert not make_plan(Policy(BurdenRule()), found).doubts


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
    shifted, (sentence,) = describe_shift(make_plan(Policy(BurdenRule()), found), BurdenRule())
    assert words in sentence and shifted == (words != 'None')


@pytest.mark.parametrize(('resemblance', 'course'), [(99, 'safe'), (90, 'bold')])
def test_only_a_slight_correction_must_beat_chance(resemblance, course):
    assert BurdenRule()(evidence(candidate(4, 0, 68, resemblance=resemblance)), 3).course == course
