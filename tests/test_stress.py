"""Random studies give the right result, or a refusal whose cause is there in the data."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, softmax
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import smcace
from benchmarks.designs import Design
from tests.helpers import cace, close, text

REASONS = (
    "NOT CONVERGED",
    "replicates failed",
    "No standard error",
    "undefined",
    "no coefficients",
)
regression = smcace.NonignorableRegression.from_formula


@pytest.fixture(autouse=True)
def _only_our_warnings():
    with warnings.catch_warnings(action="error"):
        for category in (smcace.DataWarning, ConvergenceWarning):
            warnings.simplefilter("ignore", category)
        yield


@dataclass
class Sample:
    """A frame with its model, and what can be said of them without the library."""

    frame: pd.DataFrame
    terms: list[str]
    options: dict
    cells: list[str]

    @property
    def formula(self):
        return "y ~ " + " + ".join(self.terms)

    @property
    def seen(self):
        return self.frame.dropna()

    @property
    def has_free_alpha(self):
        return self.frame.y.hasnans and "fixed_alpha" not in self.options

    def weights(self, rows):
        return rows.w if "weights" in self.options else pd.Series(1.0, rows.index)

    def design(self, rows, *more):
        return rows[list(dict.fromkeys([*self.terms, *more]))].assign(const=1).astype(float)

    def is_singular(self, rows, *more):
        design = self.design(rows, *more)
        return rows.empty or np.linalg.matrix_rank(design) < design.shape[1]

    def by_cell(self):
        return [rows for _, rows in self.frame.groupby(self.cells)] if self.cells else [self.frame]

    def has_a_lone_unit(self):
        """Tell whether one row, or one cluster, holds all of some arm's respondents."""
        arms = self.seen.groupby("z")
        return (arms.g.nunique() if "cluster" in self.options else arms.size()).min() == 1

    def first_stage(self):
        """Return the weighted contrast that assignment makes in treatment, given the terms."""
        frame, z = self.frame, self.frame.z * 1.0
        w, instrument = self.weights(frame), z
        adjusters = self.design(frame)
        if "propensity" in self.options:
            e, adjusters = self.propensity(), self.design(frame, "x1")
            instrument = (z - e) / (e * (1 - e))
        lever = w * sm.WLS(instrument, adjusters, w).fit().resid
        return lever @ frame.d / (lever @ z)

    def propensity(self):
        frame, family = self.frame, sm.families.Binomial()
        model = sm.GLM(
            frame.z * 1.0, frame[["x1"]].assign(const=1), family, var_weights=self.weights(frame)
        )
        with warnings.catch_warnings(action="ignore"):
            return model.fit(tol=1e-12).fittedvalues

    def is_awkward(self):
        """Tell whether there is anything in the data on which a likelihood may founder."""
        seen = self.seen
        measured = seen[["y", "x1", "x2"]]
        return (
            self.has_free_alpha
            or abs(self.options.get("fixed_alpha", 0)) * seen.y.std() > 2
            or seen.y.duplicated().any()
            or ((measured - measured.mean()).abs() > 5 * measured.std()).any(axis=None)
            or any(self.is_thin(rows.dropna()) for rows in self.by_cell())
        )

    def is_thin(self, rows):
        w = self.weights(rows)
        return self.is_singular(rows, "x1") or w.sum() ** 2 < 20 * (w @ w)


def study(rng, cells):
    """Tiny cells, ties, separation, and extreme weights and scales."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n = pick(12, 25, 60, 150, 400)
    z = rng.random(n) < pick(0.5, 0.5, 0.12)
    kind = rng.choice(
        3, n, p=pick([0.3, 0.3, 0.4], [0, 0.4, 0.6], [0.03, 0, 0.97], [0.45, 0.45, 0.1])
    )
    d = np.choose(kind, [True, False, z])
    x1 = (
        pick(
            rng.normal(size=n), rng.random(n) < 0.1, rng.lognormal(0, 3, n), rng.integers(3, size=n)
        )
        * 1.0
    )
    x2 = rng.normal(size=n)
    y = d + x2 * pick(0, 1, 30) + pick(rng.normal(size=n), rng.standard_cauchy(n))
    signal = y / y.std()
    log_odds = pick(signal, 50 * signal, 50 * (x1 - np.median(x1)), 0 * y) + pick(-1, 1, 4)
    y = pick(y, y, y.round(), y.clip(0), np.exp(3 * signal.clip(-5, 5)))
    y = pick(y, y * 1e9, y * 1e-9, y + 1e6, (signal > 0) * 1.0, (x2 > 1.3) * 1.0)
    frame = pd.DataFrame(
        {"y": np.where(rng.random(n) < expit(log_odds), y, np.nan), "z": z, "d": d}
    )
    frame = frame.assign(x1=x1, x2=x2, g=np.arange(n) % 12, w=rng.lognormal(0, pick(0.5, 4), n))
    sd = np.nan_to_num(frame.y.std()) or 1
    options = pick(
        {},
        {"shadow": "x2"},
        {"fixed_alpha": 0},
        {"fixed_alpha": pick(1, -5, 60) / sd},
        {"alpha_sign": "positive"},
    )
    options |= pick({}, {}, {"weights": "w"}, {"cluster": "g"})
    return Sample(frame, pick(["x2"], ["x1", "x2"]), options, cells), pick


def attempt(causes, call, *args, **kwargs):
    """
    Return the call's result, or None if it is refused for a true cause.

    ``causes`` maps words of a message to a function that looks for that cause in the data.
    """
    try:
        return call(*args, **kwargs)
    except (smcace.DataError, smcace.IdentificationError) as error:
        message = str(error)
    assert any(words in message and is_true() for words, is_true in causes.items()), message
    return None


def causes_in_the_frame(s):
    frame, seen = s.frame, s.seen
    extra = ["x1"] * bool({"compliance", "propensity"} & set(s.options))
    return {
        "wherever it is seen": lambda: seen.y.nunique() == 1,
        "two values whose meaning": lambda: seen.y.nunique() == 2 and set(seen.y) != {0, 1},
        "missing in": lambda: any(rows.y.isna().all() for rows in s.by_cell()),
        "in every row": lambda: seen.empty or (frame[s.cells].nunique() == 1).any(),
        "columns but only": lambda: len(seen) <= s.design(seen, *extra).shape[1],
        "coefficient cannot be estimated": lambda: s.is_singular(seen, *extra),
        "have no comparison": lambda: not s.propensity().between(1e-6, 1 - 1e-6).all(),
        "first stage is negative": lambda: s.first_stage() < 0,
        "no variance to estimate": s.has_a_lone_unit,
        "the terms determine": lambda: s.is_singular(frame, "z", *extra),
    }


def causes_in_the_likelihood(s):
    least = len(s.terms) + 1 + (s.seen.y.nunique() > 2)
    return {
        "respondents, too few for": lambda: min(rows.y.count() for rows in s.by_cell()) < least,
        "first stage is not positive": lambda: s.first_stage() < 1e-8,
        "where nothing is missing": lambda: any(
            not rows.y.hasnans and (rows.z != rows.d).all() for rows in s.by_cell()
        ),
    } | dict.fromkeys(
        ["not determine", "collapsed", "iteration limit", "starting values", "diverged", "no step"],
        s.is_awkward,
    )


def has_a_lone_nonrespondent(s):
    """Tell whether some nonrespondent is far from every respondent with the same treatment."""
    for _, rows in s.frame.groupby("d"):
        x, seen, w = rows[["x1", "x2"]].to_numpy(), rows.y.notna(), s.weights(rows)
        sd = np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal()).clip(1e-12)
        # A term with few values is matched exactly.
        sd[rows[["x1", "x2"]].nunique() <= 5] = 1e-12
        gaps = np.linalg.norm((x[~seen, None] - x[seen]) / sd, axis=2)
        if (gaps.min(axis=1) > 1).any():
            return True
    return False


def check(s, res, headline, causes):
    """Check that a result has finite numbers, or a true reason for their absence."""
    words = text(res, full=True) if headline == "cace" else text(res)
    assert "nan" not in words.split()
    assert res.identified or s.has_free_alpha
    assert res.converged or s.is_awkward()
    if not res.identified and isinstance(res.model, smcace.ShadowMean):
        assert "NOT IDENTIFIED" in words
        return
    has_params = attempt(causes, lambda: res.params) is not None
    for part in [getattr(res, headline), *[res] * has_params]:
        table = part.summary_frame().drop(columns=["z", "pvalue"])
        assert np.isfinite(table).all(axis=None) or any(reason in words for reason in REASONS)


def check_imputation(s, res, causes):
    causes = causes | {
        "needs a fit that converged": lambda: not res.converged,
    }
    if (frames := attempt(causes, res.impute, 1, rng=0)) is not None:
        (completed,) = frames
        assert completed.y.isin(s.seen.y).all()
        close(completed.y[s.seen.index], s.seen.y, 0)


@pytest.mark.parametrize("seed", range(150))
def test_cace(seed):
    s, pick = study(np.random.default_rng(seed), ["z", "d"])
    estimator = pick("robust", "robust", "ml", "two-step" if s.frame.y.nunique() > 2 else "ml")
    if estimator != "two-step":
        s.options |= pick({}, {}, {"compliance": "x1"}, {"propensity": "x1"})
    odds = pick("logit", "logit", "kernel") if estimator == "robust" else "logit"
    settings = {"cov_type": pick("sandwich", "bootstrap"), "n_boot": 4, "rng": 0, "odds": odds}
    model = attempt(causes_in_the_frame(s), cace, s.frame, s.formula, **s.options)
    if model is None:
        return

    # With logit odds, the default estimator has no cause to refuse a model that was built.
    likelihood = causes_in_the_likelihood(s)
    causes = {} if estimator == "robust" else likelihood
    if odds == "kernel":
        causes = {"no respondent with similar": lambda: has_a_lone_nonrespondent(s)}
    if (res := attempt(causes, model.fit, estimator=estimator, **settings)) is None:
        return
    check(s, res, "cace", likelihood)
    if estimator == "robust":
        close(res.first_stage.params, s.first_stage(), 1e-5)
        if s.has_free_alpha and "shadow" not in s.options:
            assert not res.identified or "set to 0" in text(res)

    no_compliers = {"concerns compliers": lambda: s.first_stage() < 1e-8}
    causes, analysis = pick(
        (no_compliers, res.compare),
        ({"NOT CONVERGED": lambda: not res.converged}, res.diagnostics),
        (no_compliers, lambda: res.sensitivity([-1, 1], 0.5)),
    )
    if (report := attempt(causes, analysis)) is not None:
        assert len(report.frame)
        assert "nan" not in text(report).split()
    check_imputation(s, res, likelihood)


@pytest.mark.parametrize("seed", range(40))
def test_regression(seed):
    s, pick = study(np.random.default_rng([seed, 1]), [])
    link = pick("logit", "probit")
    model = attempt(causes_in_the_frame(s), regression, s.formula, s.frame, link=link, **s.options)
    if model is None:
        return
    cov_type, estimator = pick("sandwich", "bootstrap"), pick(None, "ml")
    res = model.fit(estimator=estimator, cov_type=cov_type, n_boot=4, rng=0)
    check(s, res, "mean", {})
    check_imputation(s, res, {})
    by_likelihood = estimator == "ml" or link == "probit"
    if by_likelihood and s.options.get("fixed_alpha") == 0 and s.seen.y.nunique() > 2:
        seen, centre = s.seen, s.seen.y.mean()
        fitted = sm.WLS(seen.y - centre, s.design(seen), s.weights(seen)).fit()
        expected = np.average(fitted.predict(s.design(s.frame)), weights=s.weights(s.frame))
        close(res.mean.params - centre, expected, 1e-5 * seen.y.std(), 1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_without_terms_the_cace_is_a_wald_ratio_of_tilted_means(seed):
    rng = np.random.default_rng([seed, 2])
    while True:
        s, pick = study(rng, ["z", "d"])
        frame, arms = s.frame, [rows for _, rows in s.frame.groupby("z")]
        takers = [np.average(rows.d, weights=rows.w) for rows in arms]
        answered = all(rows.y.count() for rows in s.by_cell())
        answered &= all(rows.y.count() > 1 for rows in arms)
        if answered and s.seen.y.nunique() > 1 and takers[-1] - takers[0] > 0.01:
            break
    sd = frame.y.std()
    alpha = pick(0, 0.5, -0.5) / sd
    completed = frame.y - frame.y.mean()
    for rows in s.by_cell():
        seen = rows.dropna()
        y, missing = completed[seen.index], rows.index[rows.y.isna()]
        completed[missing] = softmax(np.log(seen.w) - alpha * y) @ y
    means = [np.average(completed[rows.index], weights=rows.w) for rows in arms]
    res = cace(frame, "y ~ 1", weights="w", fixed_alpha=alpha, family="normal").fit()
    close(res.cace.params["CACE"], np.diff(means) / np.diff(takers), 1e-5 * sd, 1e-5)


def ordinary(source, unit, **departures):
    """Return a study of ample size whose outcome has this unit, and its model's options."""
    frame = Design(4000, shadow=1, alpha=(0.5, 0.5), **departures).sample(0)
    options = {"shadow": "x2"} if source == "shadow" else {"fixed_alpha": 0.5 / unit}
    return frame.assign(y=unit * frame.y), options


def check_ordinary(res, headline, truth, unit):
    assert res.converged
    for part in (headline, res):
        assert np.isfinite(part.summary_frame()).all(axis=None)
    # An error of four standard errors has a chance of 1 in 16,000.
    assert abs(headline.params.iloc[0] - truth) < 4 * headline.bse.iloc[0] < 1.5 * unit
    (completed,) = res.impute(1, rng=0)
    assert np.isfinite(completed.y).all()


@pytest.mark.parametrize(("source", "unit"), [("shadow", 1e-9), ("fixed", 1e9)])
@pytest.mark.parametrize("estimator", ["robust", "ml", "two-step"])
def test_nothing_is_refused_in_an_ordinary_trial(estimator, source, unit):
    frame, options = ordinary(source, unit)
    res = cace(frame, **options).fit(estimator=estimator, cov_type="sandwich")
    check_ordinary(res, res.cace, 0.6 * unit, unit)
    close(res.compare().frame.estimate["this estimate"], res.cace.params["CACE"], 0, 1e-9)
    assert res.diagnostics().frame.status["first stage"] == "ok"
    profile = res.sensitivity([-1, 1], 0.5).frame
    assert np.isfinite(profile[["cace", "se"]]).all(axis=1).tolist() == [True, True]


@pytest.mark.parametrize(("source", "unit"), [("shadow", 1e-9), ("fixed", 1e9)])
def test_nothing_is_refused_in_an_ordinary_regression(source, unit):
    frame, options = ordinary(source, unit, shares=(0, 0))
    treated = frame.query("d == 1")
    res = regression("y ~ x1 + x2", treated, **options).fit(cov_type="sandwich")
    check_ordinary(res, res.mean, unit, unit)
