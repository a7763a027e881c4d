"""Write the current format's fixture of reports, with their text: python -m tests.saved.reports."""

import lzma
import pickle
from pathlib import Path

import smcace
from smcace import storage


def fixture(version):
    return Path(__file__).with_name(f"version{version}-reports.pickle.xz")


def reports():
    trial = smcace.datasets.simulate_attrition(800, rng=0)
    survey = smcace.datasets.simulate_shadow(600, rng=0)
    roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
    res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
    columns = {"outcome": "y", "shadow": "s", "covariates": ["u"]}
    field = smcace.datasets.simulate_field(20, rng=0)
    design = {"assignment": "offered", "treatment": "attended", "absorb": "school"}
    return {
        "attrition report": smcace.attrition_report("score", field, baseline="baseline", **design),
        "robustness": res.robustness(),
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
    stored = {name: (pickle.dumps(report), str(report)) for name, report in reports().items()}
    with lzma.open(fixture(storage.FORMAT_VERSION), "xb") as file:
        pickle.dump(stored, file, protocol=5)
