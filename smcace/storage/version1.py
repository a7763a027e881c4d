"""
From the tree of a file of format 1 to a record of format 2, with no model imported.

In that tree every tuple is ``(kind, content)``, where the kind is "tuple", "frame", or the
``module:Class`` whose fields the content holds.
"""

import re
from typing import Any

import numpy as np

from smcace.storage.version1_formulas import encoder_record

Record = dict[str, Any]

_KINDS = {
    "NonignorableCACE": "CACE model",
    "CACEResults": "CACE results",
    "NonignorableRegression": "regression model",
    "RegressionResults": "regression results",
    "ShadowMean": "shadow mean model",
    "ShadowMeanResults": "shadow mean results",
    "ShadowRegression": "shadow regression model",
    "ShadowRegressionResults": "shadow regression results",
    "TrimmingBounds": "bounds model",
    "BoundsResults": "bounds results",
    "BayesianLATE": "LATE model",
    "LATEResults": "LATE results",
    "BayesianSACE": "SACE model",
    "SACEResults": "SACE results",
    "Estimates": "estimates",
    "SubgroupEffects": "subgroup effects",
    "EffectCurve": "effect curve",
}


def record_from_tree(tree: tuple[str, Any]) -> Record:
    """Return the record of a saved model, result or set of estimates."""
    kind, old = _KINDS[tree[0].partition(":")[2]], _plain(tree)
    if kind.endswith("model"):
        options = _OPTIONS.get(kind, lambda plan, study: plan)(old["plan"], old["study"])
        return {"kind": kind, "sample": _sample(old["study"]), "options": options}
    if not kind.endswith("results"):
        further_keys = {"terms": old["x"], "rows": old["rows"]} if "x" in old else {}
        further_keys["df_resid"] = old["nobs"] - len(old["inference"]["names"])
        return old | further_keys | {"kind": kind, "estimates": old["inference"], "cautions": ()}
    model = record_from_tree(tree[1]["model"])
    if "fit" not in old:
        posterior = {key: old[key] for key in ("draws", "diagnostics")}
        further_keys = _sace(old["extras"]) if kind == "SACE results" else {}
        return {"kind": kind, "model": model} | posterior | further_keys
    model["sample"]["simple"] = old["fit"]["extras"].get("is_simple", model["sample"]["simple"])
    return {"kind": kind, "model": model} | _fit(old["fit"], model["options"])


def _plain(tree: Any) -> Any:
    """Drop the kinds, so that a class becomes the dict of its fields, and a frame its record."""
    if isinstance(tree, dict):
        return {key: _plain(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return list(map(_plain, tree))
    if isinstance(tree, tuple):
        return tuple(_plain(tree[1])) if tree[0] == "tuple" else _plain(tree[1])
    return tree


def _finding(tag: str, **figures: Any) -> Record:
    return {"finding": tag, **figures}


def _terms(columns: Any) -> list[tuple[Any, ...]]:
    return [(column["name"], column["term"], column["sources"]) for column in columns]


def _sample(study: Record) -> Record:
    y, sampling, designs, data = study["y"], study["sampling"], study["designs"], None
    if len(y):
        data = {
            "outcome": y,
            "designs": {role: design["values"] for role, design in designs.items()},
            "indicators": study["indicators"],
            "weights": study["weights"],
            "units": (sampling["unit"], sampling["stratum"], None),
            "frame": study["frame"],
            "rows_used": study["rows"],
        }
    return {key: study[key] for key in ("outcome", "formula", "intercept_at")} | {
        "outcome_range": (float(np.nanmin(y)), float(np.nanmax(y))) if data else None,
        "formula_state": study["encoder"] and encoder_record(study["encoder"]),
        "terms": {role: _terms(design["columns"]) for role, design in designs.items()},
        "columns": study["names"],
        "rows": study["nobs"],
        "units": sampling["n_units"],
        "clustered": sampling["clustered"],
        "corrected": True,
        "levels": {},
        "simple": bool(data and sampling["unit"] is None and np.ptp(study["weights"]) < 1e-12),
        "findings": [_finding("remark", text=note) for note in study["notes"]],
        "data": data,
    }


def _stated(
    name: str, label: str, fixed: float | None, sign: int, missing: int, group: int = 0
) -> Record:
    source = "complete" if not missing else "unidentified" if fixed is None else "fixed"
    value = fixed if source == "fixed" else 0.0
    figures = {"name": name, "label": label, "source": source, "value": value, "sign": sign}
    return _finding("alpha", **figures, members=_finding("members", group=group))


def _with_omitted(shadow: list[Any], terms: list[Any], *selections: list[Any]) -> list[Any]:
    """In format 1, a term that ``selection=`` left out was a shadow variable."""
    omitted = [
        t
        for t in terms
        for selection in selections
        if t[0] not in {c[0] for c in selection + shadow}
    ]
    return shadow + list(dict.fromkeys(omitted))


def _cace(plan: Record, study: Record) -> Record:
    terms = {role: _terms(columns) for role, columns in plan["columns"].items()}
    selections = terms["selection0"], terms["selection1"]
    terms["shadow"] = _with_omitted(
        terms["shadow"], terms["outcome"] + terms["controls"], *selections
    )
    counts = np.array([[plan["cells"][z, d] for z in (0, 1)] for d in (0, 1)])
    stated = zip(plan["fixed"], plan["signs"], counts[..., 1].sum(axis=1), strict=True)
    return {
        "family": plan["family"],
        "terms": terms,
        "alphas": [
            _stated(f"selection{d}.alpha", f"D={d}", *of_group, d)
            for d, of_group in enumerate(stated)
        ],
        "counts": counts,
        "strata": tuple(
            (pure, f"complier{d}") if counts[d, 1 - d].any() else (f"complier{d}",)
            for d, pure in enumerate(("never", "always"))
        ),
        "cell_is_shadow": plan["assignment_is_shadow"],
        "response_by": "treatment",
    }


def _one_group(name: str, plan: Record, study: Record, terms: Record) -> Record:
    return {
        "family": plan["family"],
        "terms": terms,
        "alphas": [_stated(name, "all rows", plan["fixed"], plan["sign"], plan["missing"])],
        "counts": np.array([[[study["nobs"] - plan["missing"], plan["missing"]]]]),
    }


def _regression(plan: Record, study: Record) -> Record:
    x = _terms(plan["outcome"])
    u = _terms(plan["selection"]) or x
    terms = {"outcome": x, "selection": u, "shadow": _with_omitted(x[:1], x, u)}
    regression = {"link": plan["link"], "strata": (("outcome",),)}
    return _one_group("selection.alpha", plan, study, terms) | regression


def _mean(plan: Record, study: Record) -> Record:
    terms = {role: _terms(design["columns"]) for role, design in study["designs"].items()}
    terms["outcome"] = terms["selection"] = terms.pop("formula")
    return _one_group("alpha", plan, study, terms) | {"reports_alpha_set": True}


def _late(plan: Record, study: Record) -> Record:
    return plan | {"alphas": [(alpha["mean"], alpha["sd"]) for alpha in plan["alphas"]]}


# The other models' options were plain already.
_OPTIONS = {
    "CACE model": _cace,
    "regression model": _regression,
    "shadow mean model": _mean,
    "LATE model": _late,
}


def _sace(extras: Record) -> Record:
    return {key: extras[key] for key in ("modes", "bounds")} | {
        "findings": [_finding("remark", text=note) for note in extras["notes"]],
        "membership": extras.get("rows_membership"),
    }


def _fit(fit: Record, options: Record) -> Record:
    extras, effects = fit["extras"], fit["effects"]
    alphas = [
        _finding("alpha", **figures, sign=stated["sign"], members=stated["members"])
        for figures, stated in zip(fit["alphas"], options.get("alphas", ()), strict=True)
    ]
    if "accepted" in extras:
        alphas[0]["accepted"] = extras["accepted"]["intervals"]
    findings = [_finding("remark", text=note) for note in fit["notes"]]
    findings += [_finding("remark", text=line, topic="range") for line in extras.get("range", ())]
    findings += [make(extras[key]) for key, make in _FINDINGS.items() if key in extras]
    on_parameters = [
        make(extras[key]) for key, make in _PARAMETER_FINDINGS.items() if key in extras
    ]
    is_mean = fit["estimator"] in ("logit", "kernel")
    settings = {
        "estimator": "robust" if is_mean else fit["estimator"],
        "cov_type": fit["cov_type"],
        "n_boot": 999 if effects["draws"] is None else len(effects["draws"]),
        "seed": fit["seed"],
        "bandwidth": 1.0 if extras.get("odds") == "kernel" else extras.get("bandwidth"),
        "alpha_range": extras.get("alpha_range"),
    }
    return {
        "settings": settings,
        "effects": effects,
        "alphas": alphas,
        "findings": findings,
        "parameters": {
            "estimates": fit["params"],
            "findings": on_parameters,
            "llf": extras.get("llf", np.nan),
        },
        "failure": fit["failure"],
        "review": None,
        "alpha_influence": extras.get("rows_alpha_influence"),
    }


def _mar(old: Record) -> Record:
    target, se = re.sub(", if MAR$", "", old["names"][0]), float(np.sqrt(old["cov"].item()))
    return _finding("estimate if MAR", target=target, value=old["values"].item(), se=se)


def _curve(frame: Record) -> Record:
    columns = dict(zip(frame["names"], frame["columns"], strict=True))
    shown = "alpha", "alpha_raw", "mean", "se", "lower", "upper", "collapsed"
    rows = zip(*(columns[name]["values"].tolist() for name in shown), strict=True)
    return _finding("mean curve", rows=list(rows))


def _search(old: Record) -> Record:
    return _finding(
        "search",
        failure="" if old["converged"] else old["message"],
        iterations=old["iterations"],
        modes=[(mode["llf"], mode["alpha"]) for mode in old["modes"]],
    )


# Each of the old fit's extras becomes a finding, about the effects or about the parameters.
_FINDINGS = {
    "mar": _mar,
    "curve": _curve,
    "roots": lambda roots: _finding("mean at roots", means=[mean for _, mean in roots]),
    "weak_set": lambda old: _finding("weak shadow set", intervals=old["intervals"]),
    "robust": lambda value: _finding("other estimate", value=value),
    "strength": lambda value: _finding("shadow strength", strength=value),
    "always": lambda share: _finding("always-survivors", share=share),
}
_PARAMETER_FINDINGS = {
    "retvals": _search,
    "plug_in": lambda value: _finding("other estimate", value=value),
    "complier_x": lambda means: _finding("complier terms", means=list(means.values())),
}
