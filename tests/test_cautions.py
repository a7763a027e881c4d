"""Cautions follow an estimate into everything that is made from it, and into every export."""

import csv
import io
import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from maketables import ETable
from matplotlib.figure import Figure
from stargazer.stargazer import Stargazer
from statsmodels.iolib.summary2 import summary_col
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import smcace
from benchmarks.designs import Design
from smcace.report.summary import Summary, Table
from tests.helpers import cace, close, text


def people(cells):
    """Expand (z, d, y, count); g splits every cell in two."""
    frame = pd.DataFrame([cell[:3] for cell in cells for _ in range(cell[3])], columns=[*"zdy"])
    return frame.assign(g=frame.index % 2)


WEAK = people([
    (1, 1, 1, 40), (1, 1, 0, 30), (1, 0, 1, 114), (1, 0, 0, 116),
    (0, 1, 1, 30), (0, 1, 0, 28), (0, 0, 1, 120), (0, 0, 0, 122),
])  # fmt: skip
WILD = people([
    (1, 1, 1, 180), (1, 0, 1, 300), (1, 0, 0, 120),
    (0, 1, 1, 30), (0, 1, 0, 30), (0, 0, 1, 180), (0, 0, 0, 360),
])  # fmt: skip
SOUND = people([
    (1, 1, 1, 160), (1, 1, 0, 80), (1, 0, 1, 30), (1, 0, 0, 30),
    (0, 1, 1, 20), (0, 1, 0, 20), (0, 0, 1, 100), (0, 0, 0, 160),
])  # fmt: skip
TRIAL = smcace.datasets.simulate_attrition(800, rng=0)


def exports(report):
    own = report.summary()
    return [" ".join(t.split()) for t in (str(own), own.as_html(), own.as_latex(), own.as_csv())]


def says(report, words):
    return [words in text for text in exports(report)]


def labels(report):
    return {caution.label for caution in report.cautions}


def descendants(res):
    own = [res, res.cace, res.complier_means, res.cace_at({"g": [0, 1]}), res.cace_by("g")]
    own += [res.compare(), res.sensitivity(), res.diagnostics()]
    return [*own, res.model.compare(), res.model.sensitivity()]


@pytest.mark.parametrize(("frame", "word"), [(WEAK, "so weak"), (WILD, "beyond the possible")])
def test_a_caution_reaches_every_report_and_export(frame, word):
    for report in descendants(cace(frame, "y ~ 1").fit()):
        for own in (report, pickle.loads(pickle.dumps(report))):
            assert all(says(own, word)), type(own)
        if not hasattr(report, "flow"):
            table = report.frame if hasattr(report, "frame") else report.summary_frame()
            assert word in " ".join(table.attrs["cautions"])


def test_a_sound_fit_has_no_cautions():
    for report in descendants(cace(SOUND, "y ~ 1").fit()):
        assert report.cautions == ()


def test_the_effect_of_assignment_needs_no_first_stage():
    for frame in (WEAK, WILD):
        res = cace(frame, "y ~ 1").fit()
        assert res.itt.cautions == res.sensitivity(target="ITT").cautions == ()


def test_the_figures_are_those_of_least_squares():
    res, slope = cace(WEAK, "y ~ 1").fit(), smf.ols("d ~ z", WEAK).fit(cov_type="HC0")
    for report in (res.cace, res.model.compare(), res.model.sensitivity()):
        close(report.cautions[0].strength, slope.tvalues["z"] ** 2, 0, 0.005)
    assert res.cace.cautions[0].anderson_rubin == res.anderson_rubin
    assert "90% Anderson-Rubin" in " ".join(str(res.summary(0.1)).split())
    wild = cace(WILD, "y ~ 1").fit().cace.cautions
    close([caution.value for caution in wild], [2.25, -1, 1.25])


def test_a_group_has_its_own_first_stage_and_range():
    frame = pd.concat([SOUND.assign(g="a"), WEAK.assign(g="b"), WILD.assign(g="c")])
    by = cace(frame.reset_index(drop=True), "y ~ 1").fit().cace_by("g")
    (weak,) = (caution for caution in by.cautions if caution.label == "weak first stage")
    assert weak.groups == ("g[b]",)
    close(weak.strength, smf.ols("d ~ z", WEAK).fit(cov_type="HC0").tvalues["z"] ** 2, 0, 0.005)
    assert all(says(by, "is 2.2500, which is beyond"))


def test_an_extrapolated_effect_is_marked():
    frame = pd.concat([SOUND.assign(x=0), SOUND.assign(x=1, y=1 - SOUND.y)], ignore_index=True)
    res = cace(frame, "y ~ x").fit()
    assert res.cace_at({"x": [0, 1]}).cautions == ()
    (caution,) = res.cace_at({"x": [0, 5, 9]}).cautions
    close([caution.value, caution.count], [0.35 - 9 * 0.7, 2])


def test_a_weak_first_stages_set_has_the_allowance():
    # Half of the treated under Z=1 go missing, and so any alpha matters to the effect.
    frame = pd.concat([WEAK] * 3, ignore_index=True)
    gone = (frame.z * frame.d == 1) & (frame.g == 1)
    res = cace(frame.assign(y=np.sin(frame.index.to_series()).mask(gone)), "y ~ 1").fit()
    assert not res.identified
    assert all(says(res, "WEAK FIRST STAGE"))
    plain = cace(res.model._study.sample.frame, "y ~ 1", fixed_alpha=0).fit().anderson_rubin
    assert np.ptp(res.cautions[0].anderson_rubin.intervals) > np.ptp(plain.intervals)


def test_a_mean_of_a_binary_outcome_beyond_one_is_marked():
    # The nonrespondents lie far out on a term in which the augmentation is linear.
    x = np.r_[np.linspace(0, 1, 100), np.linspace(3, 4, 100)]
    frame = pd.DataFrame({"x": x, "y": np.where(x > 2, np.nan, x > 0.5)})
    res = smcace.ShadowMean.from_formula("y ~ 1", frame, augment="x", fixed_alpha=0).fit()
    close(res.mean.cautions[0].value, smf.ols("y ~ x", frame).fit().predict(frame).mean())
    for report in (res, res.mean, res.sensitivity()):
        assert all(says(report, "beyond the possible 0 to 1"))


def test_a_search_that_did_not_converge_is_told_everywhere():
    with pytest.warns(ConvergenceWarning):
        res = cace(TRIAL, shadow="x2").fit(estimator="ml", maxiter=1)
    reports = [res, res.cace, res.itt, res.complier_means, res.alpha, res.cace_at(TRIAL.head())]
    reports += [res.compare(), res.sensitivity(0, 0)]
    treated = smcace.NonignorableRegression.from_formula("y ~ x1", TRIAL, fixed_alpha=1)
    survey = smcace.datasets.simulate_shadow(400, rng=0)
    for model in (treated, smcace.ShadowRegression.from_formula("y ~ u", survey, shadow="s")):
        with pytest.warns(ConvergenceWarning):
            own = model.fit(maxiter=0, **({"estimator": "ml"} if model is treated else {}))
        reports += [own, own.mean] + ([own.sensitivity(0)] if model is treated else [])
    for report in reports:
        assert labels(report) == {"not converged"}
        assert all(says(report, "NOT CONVERGED: "))


def test_bayesian_results_keep_their_cautions():
    def late(frame, **options):
        roles = {"assignment": "z", "treatment": "d", "model": "wald"}
        return smcace.BayesianLATE.from_formula("y ~ 1", frame, **roles).fit(rng=0, **options)

    assert late(SOUND).cautions == ()
    assert "weak first stage" in late(WEAK).plot().get_title(loc="right")
    assert all(says(late(WILD), "beyond the possible"))
    with pytest.warns(ConvergenceWarning):
        short = late(WEAK, draws=10)
    assert labels(short) == {"not converged", "weak first stage"}
    assert all(says(short, "WEAK FIRST STAGE") + says(short, "NOT CONVERGED: "))
    assert len(short.summary_frame().attrs["cautions"]) == 2
    assert "WEAK FIRST STAGE" in short.to_arviz()["posterior"].attrs["cautions"]


def test_a_weak_shadow_variable_reaches_the_mean():
    # Nearly balanced against the outcome by construction, so F does not depend on a seed.
    row = np.arange(1200)
    s, noise = row % 3, np.sin(row // 3 * 1.7)
    y = noise + 0.07 * s
    frame = pd.DataFrame({"y": np.where(row // 3 % 4 == 0, np.nan, y), "s": s})
    with pytest.warns(smcace.DataWarning):
        res = smcace.ShadowMean.from_formula("y ~ 1", frame, shadow="s").fit()
    assert res.strength < 10
    assert labels(res.mean) == {"weak shadow variable"}


def test_table_packages_show_the_caution():
    weak, sound = (cace(frame, "y ~ 1").fit() for frame in (WEAK, SOUND))
    for pair in ([weak.cace, sound.cace], [weak, sound]):
        table = summary_col(pair, model_names=["a", "b"]).tables[0]
        assert list(table.loc["Caution"]) == ["weak first stage", ""]
    assert "Caution" not in summary_col([sound.cace]).as_text()
    assert "y (weak first stage)" in Stargazer([weak.cace]).render_latex()
    assert ETable([weak.cace, sound.cace]).make(type="tex").count("weak first stage") == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_results_of_the_first_release_gain_their_cautions():
    with lzma.open(Path(__file__).with_name("saved") / "version1-variants.pickle.xz") as file:
        entries = pickle.load(file)
    assert labels(entries["weak first stage"][0].cace) == {"weak first stage"}
    assert labels(entries["ml, not converged"][0].cace) == {"not converged"}


def cells(summary):
    return [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", " =", "a\r=", "-1+"])
def test_no_csv_cell_is_a_formula(start):
    text = start + "SUM(A1)"
    frame = pd.DataFrame({text: [text, "-1.5", "-"], "n": [-2.5, -1e-9, np.nan]}, [text, "b", "c"])
    summary = Summary(text, [Table(text, frame.rename_axis(text)), text])
    summary.add_extra_txt([text])
    found = cells(summary)
    assert sum("SUM(A1)" in cell for cell in found) == 8
    risky = [cell for cell in found if cell.startswith(("=", "+", "-", "@", "\t", "\r", " ="))]
    assert [float(cell) for cell in risky] == [-2.5, -1.5, -1e-9]


def test_a_csv_holds_the_whole_summary():
    res = cace(TRIAL.rename(columns={"y": "=1+1"}), 'Q("=1+1") ~ 1', fixed_alpha=0).fit()
    found = cells(res.summary(full=True))
    assert found[0] == "Effect of d on =1+1 among compliers (CACE)"
    assert any(cell.startswith("'=1+1 (continuous") for cell in found)
    assert repr(float(res.cace.params["CACE"])) in found
    assert any(cell.startswith("Log-likelihood: -") for cell in found)


def test_extra_text_is_in_every_export():
    summary = cace(SOUND, "y ~ 1").fit().cace.summary()
    summary.add_extra_txt(["Source: wave 2", "R&D"])
    for export, last in {"text": "R&D", "csv": "R&D", "html": "R&amp;D", "latex": r"R\&D"}.items():
        text = getattr(summary, f"as_{export}")()
        assert text.index("Covariance") < text.index("Source: wave 2") < text.index(last)


def made_from(res):
    return [res, res.cace, res.itt, res.complier_means, res.compare(), res.diagnostics()]


def test_a_failed_normality_check_travels():
    frame = Design(3000, errors="heavy").sample(0)
    res = cace(frame, fixed_alpha=0).fit(estimator="ml")
    for own in made_from(res):
        assert [caution.label for caution in own.cautions] == ["outcome not normal"]
    assert "outcome not normal" in str(summary_col([res.cace]))
    assert res.compare().frame.assumption.iloc[0].startswith("likelihood")
    assert not cace(frame, fixed_alpha=0).fit().cautions
    one = smcace.NonignorableRegression.from_formula("y ~ x1 + x2", frame, fixed_alpha=0)
    assert [caution.label for caution in one.fit(estimator="ml").mean.cautions] == [
        "outcome not normal"
    ]


def test_collapsed_odds_travel():
    frame = Design(800).sample(0)
    with pytest.warns(smcace.DataWarning, match="COLLAPSED ODDS"):
        res = cace(frame, fixed_alpha=(0, 20)).fit()
    with pytest.warns(smcace.DataWarning, match="COLLAPSED ODDS"):
        mean = smcace.ShadowMean.from_formula("y ~ 1", frame, fixed_alpha=20).fit().mean
    for own in [*made_from(res), mean]:
        assert [caution.label for caution in own.cautions] == ["collapsed odds"]
    assert not res.first_stage.cautions


def test_plots_name_their_cautions():
    gapped = {"weak": WEAK, "sound": SOUND}
    for name, frame in gapped.items():
        res = cace(frame.assign(y=frame.y.mask(frame.index % 9 == 0)), "y ~ g", fixed_alpha=0).fit()
        for report in res.compare(), res.sensitivity(), res.cace_at({"g": [0, 1]}):
            ax = report.plot(ax=Figure().subplots())
            assert ("weak first stage" in ax.get_title("right")) == (name == "weak")


def test_every_report_says_which_rows_were_dropped():
    frame = Design(800).sample(0).assign(g=lambda f: f.index % 2)
    with pytest.warns(smcace.DataWarning, match="dropped"):
        res = cace(
            frame.assign(x1=frame.x1.mask(frame.index < 7)), fixed_alpha=0, missing="drop"
        ).fit()
    for own in res.compare(), res.sensitivity(0, 0), res.diagnostics(), res.cace_by("g"):
        assert "7 rows were dropped" in text(own)


def test_a_level_is_never_rounded():
    model = smcace.nonignorable_cace(
        "y ~ 1", smcace.datasets.simulate_attrition(500, rng=0), assignment="z", treatment="d"
    )
    for report in (f(level=0.975) for f in (model.sensitivity, model.compare, model.robustness)):
        assert "97.5% interval" in " ".join(str(report).split())
