"""A bank of shifts, on which the default's decision is measured. docs/bank.md describes it."""
