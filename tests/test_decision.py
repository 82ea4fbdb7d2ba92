"""The decision, as tables of numbers."""

import pytest

from mmhcl.teaching.decision import decide
from mmhcl.teaching.evidence import Evidence


@pytest.mark.parametrize(
    ('gains', 'min_support', 'chosen'),
    [
        ([(1, 1), (0, 2)], 3, ()),
        ([(-5, 30)], 3, ()),
        ([(-1, 30)], 3, (0,)),
        ([(4, 4), (10, 2), (2, 2)], 3, (1, 0)),
        ([(-5, 0), (1, 1)], None, (0, 1)),
        ([], 3, ()),
    ],
    ids=['too little', 'shakier', 'within noise', 'the weak one is dropped', 'imposed', 'none'],
)
def test_which_teachers_the_evidence_supports(gains, min_support, chosen):
    evidence = [Evidence('a teacher', dict(steadiness=s, certainty=c)) for s, c in gains]
    assert decide(evidence, min_support).teachers == chosen
