"""Every operator, option, type and width against float64, on graphs of every shape."""

import pytest

from gnnops._verify import graphs
from gnnops._verify.cases import BASIC, SCATTERED, TYPES
from gnnops._verify.trial import Trial

from .catalogue import MIXED, OPTIONS, WIDTHS


def trials(case, backend, choices=None):
    for edges in choices or graphs.standard().values():
        if case.accepts(edges):
            yield Trial(case, edges, backend)


def check(trials, tangents=True):
    for trial in trials:
        trial.check_values()
        trial.check_gradients()
        if tangents:
            trial.check_tangents()


@pytest.mark.parametrize("case", [case.but(dtype=dtype) for dtype in TYPES for case in BASIC], ids=str)
def test_types(backend, case):
    check(trials(case, backend))


@pytest.mark.parametrize("case", OPTIONS + MIXED, ids=str)
def test_options(backend, case):
    check(trials(case, backend))


@pytest.mark.parametrize("case", WIDTHS, ids=str)
def test_widths(backend, case):
    choices = [graphs.standard()["more targets"], graphs.random("one hub", 12, 12, 20, hubs=[20, 2050])]
    check(trials(case, backend, choices), tangents=False)


@pytest.mark.parametrize("case", SCATTERED, ids=str)
def test_gas(backend, case):
    check(trials(case, backend))
