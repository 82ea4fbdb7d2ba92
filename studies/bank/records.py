"""The bank's records, and what a run would have made of each."""

import json
from dataclasses import replace
from pathlib import Path

from mmhcl.teaching.evidence.measuring import Candidate, Evidence, Framing, Home

from .sites import ROOT

RECORDS = ROOT / 'docs/results/bank.jsonl'
#: What repairs the labels, and the signals that a run then lacks.
SETTINGS = dict(prior=('accord',), profile=(), bare=('accord', 'coherence'))
HARM = 1.0  # mIoU


def read_records(path: Path) -> dict[str, dict]:
    """The latest one of each shift."""
    lines = path.read_text('utf-8').splitlines() if path.exists() else []
    return {one['shift']: one for one in map(json.loads, lines)}


def gains(record: dict, setting: str) -> list[float]:
    """Each candidate's true gain over the source."""
    return [score - record['scores']['keep'] for score in record['scores'][setting]]


def evidence_of(record: dict, setting: str) -> Evidence:
    """Records are made with a profile. A run without one measures a part of the same."""
    facts = record['evidence']

    def measured(by_signal: dict) -> dict:
        return {name: one for name, one in by_signal.items() if name not in SETTINGS[setting]}

    candidates = [
        Candidate(**{**one, 'gains': measured(one['gains']), 'levels': measured(one['levels'])})
        for one in facts['candidates']
    ]
    framings = [Framing(**one) for one in facts['framings']]
    whole = Evidence(**dict(facts, candidates=candidates, framings=framings, home=None))
    if setting == 'profile':
        return replace(whole, home=Home(**facts['home']))
    own = candidates[: record['own_candidates']]
    return replace(whole, candidates=own, can_refine=setting == 'prior')
