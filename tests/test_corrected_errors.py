"""
The default errors of every completion, which allow for leverage, against recorded values.

No numerical derivative checks that correction. After a change that is meant to move it, record the
values again with ``python -m tests.test_corrected_errors``.
"""

import json

import pytest

from tests import features
from tests.helpers import REFERENCE, close

RECORD = REFERENCE / "corrected_errors.json"
COMPLETIONS = [
    [],
    ["shadow"],
    ["response_instrument"],
    ["kernel odds"],
    ['response_by="class"'],
    ['response_by="class"', "shadow"],
    ["history"],
    ["history", "shadow"],
    ["a missing treatment"],
    ["follow_up"],
    ["follow_up", "history"],
    ["follow_up", "many terms"],
    ["follow_up", "a silent level"],
    ["absorb"],
    ["absorb", "shadow"],
    ["absorb", "a missing treatment"],
    ["absorb", "history"],
    ["absorb", "history", "shadow"],
    ["absorb", "follow_up"],
    ["absorb", "follow_up", "shadow"],
    ["pairs"],
    ["a silent level"],
    ["many terms"],
    ["many terms", "history"],
    ["many terms", "a missing treatment"],
    ["unknown alpha"],
]
CASES = {
    ", ".join(used): used
    for completion in COMPLETIONS
    for used in ([*completion, "weights"], [*completion, "clusters"])
}


def errors(used):
    res = features.fit(used, features.trial(used, 700))
    return [*res.cace.bse, *res.itt.bse, *res.complier_means.bse, *res.shares.bse]


@pytest.mark.parametrize("name", CASES)
def test_corrected_errors_are_as_recorded(name):
    close(errors(CASES[name]), json.loads(RECORD.read_text())[name], 0, 1e-6)


if __name__ == "__main__":
    lines = (
        f"{json.dumps(name)}: {[float(f'{se:.9g}') for se in errors(used)]}"
        for name, used in CASES.items()
    )
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
