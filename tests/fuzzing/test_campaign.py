"""A case that takes its process or its GPU down is blamed alone, and the others still run."""

import os
from types import SimpleNamespace
from unittest import mock

import simulator
from fuzzing.campaign import check_cases, outcomes
from fuzzing.cases import Case

SPOILS, CRASHES = 1, 3


def sabotaged(*arguments):
    seeds = {Case.numbered(number).seed: number for number in (SPOILS, CRASHES)}
    fault = simulator.SimulationError("an illegal address")

    def assert_agree(case, got, want):
        if seeds.get(case.seed) == CRASHES:
            os._exit(7)
        if seeds.get(case.seed) == SPOILS:
            mock.patch.object(simulator.Driver, "submit", side_effect=fault).start()
            raise fault

    with mock.patch.object(Case, "assert_agree", assert_agree):
        check_cases(*arguments)


def test_a_fault_or_a_crash_fails_one_case():
    options = SimpleNamespace(
        ending=None,
        simulate=True,
        jax=False,
        architecture=90,
        reverse=False,
        patience=300,
        layers=False,
    )
    problems = dict(outcomes(range(5), options, sabotaged))
    assert "an illegal address" in problems.pop(SPOILS)
    assert "ended with the status 7" in problems.pop(CRASHES)
    assert problems == {0: None, 2: None, 4: None}
