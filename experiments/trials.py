"""Several methods on the same simulated maps."""

from functools import cache

from common import answer, cached

import radiocnn


def network(model):
    return lambda mock: radiocnn.infer(mock.restored, model, residual=mock.residual)


def try_methods(folder, make_mock, n_maps, methods):
    """Each map's truth, and each method's answers. A map is made only if an answer for it is missing."""
    truths, answers = [], {label: [] for label in methods}
    for k in range(n_maps):
        truth, found = _try_map(folder, make_mock, k, methods)
        truths.append(truth)
        for label in methods:
            answers[label].append(found[label])
    return {kind: [truth[kind] for truth in truths] for kind in ("realised", "expected")}, answers


def _try_map(folder, make_mock, k, methods):
    mock = cache(lambda: make_mock(k))
    truth = cached(folder / f"truth-{k}.json", lambda: {"realised": mock().realised, "expected": mock().expected})
    return truth, {
        label: cached(folder / f"{label}-{k}.json", lambda count=count: answer(count, mock()))
        for label, count in methods.items()
    }
