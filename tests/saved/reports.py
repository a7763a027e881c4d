"""
Write the reports that release 0.1 could pickle, which name their classes, with their text.

Run this file with that release first on the path. The data are simulated.
"""

import lzma
import pickle
from pathlib import Path

import smcace

FIXTURE = Path(__file__).parent / "version1-reports.pickle.xz"


def reports():
    trial = smcace.datasets.simulate_attrition(800, rng=0)
    survey = smcace.datasets.simulate_shadow(600, rng=0)
    roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
    res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
    columns = {"outcome": "y", "shadow": "s", "covariates": ["u"]}
    return {
        "comparison": res.compare(),
        "confidence set": res.anderson_rubin,
        "tipping point": res.sensitivity().tipping_point(0.5),
        "profile": res.profile_likelihood(),
        "summary": res.summary(),
        "t test": res.cace.t_test("CACE = 0"),
        "J test": smcace.ShadowMean.from_formula("y ~ u", survey, shadow="C(s)").fit().j_test,
        "selection": smcace.select_shadow_model("y ~ u + s", survey),
        "screening": smcace.screen_covariates(survey, **columns),
        "reduction": smcace.reduce_covariates(survey, **columns),
    }


if __name__ == "__main__":
    stored = {name: (pickle.dumps(own), str(own)) for name, own in reports().items()}
    FIXTURE.write_bytes(lzma.compress(pickle.dumps(stored)))
