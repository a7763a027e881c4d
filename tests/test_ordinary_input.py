"""Columns as pivots, SAS files and forms give them; and text in any script, on its way out."""

import base64
import re
import shutil
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb

import smcace
from benchmarks import studies
from smcace import DataError, IdentificationError
from tests.helpers import cace, close, text

F = studies.visits(np.random.default_rng(0), 600, 4, 0, 2.5)
VISITS = ["v1", "v2", "v3"]


def row(data=F, formula="y ~ 1", **options):
    return cace(data, formula, **options).fit().cace.summary_frame().iloc[0]


def test_visits_out_of_order_are_refused_and_skipped_ones_are_not():
    with pytest.raises(DataError, match="'v3' is listed before"):
        row(history=["v3", "v1", "v2"])
    with pytest.raises(DataError, match="'v3' is listed before 'v2'"):
        row(history=["v1", "v3", "v2"])
    assert np.isfinite(row(F.assign(v1=F.v1.where(F.index % 3 == 0)), history=VISITS)["se"])


def test_too_many_visits_or_arms_are_refused_at_once():
    with pytest.raises(DataError, match="101 visits, and the limit is 100"):
        row(history=[f"absent{k}" for k in range(101)])
    frame = F.assign(arm=F.index // 2)
    with pytest.raises(DataError, match="at most 200 arms"):
        smcace.attrition_report("y", frame, assignment="arm")
    with pytest.raises(DataError, match="at most 200 arms"):
        smcace.nonignorable_iv("y ~ C(arm)", frame.assign(arm=F.index % 201))


@pytest.mark.parametrize("dtype", [float, "Int64"])
def test_a_tick_box_is_refused_until_it_is_filled_in(dtype):
    frame = F.assign(d=F.d.astype(dtype).mask((F.z == 1) & (F.d == 0)))
    with pytest.raises(DataError, match=r"With z=1, the treatment 'd' is 1 in .* never 0"):
        row(frame)
    with pytest.raises(DataError, match="tick box"):
        smcace.nonignorable_iv("y ~ [d ~ z]", frame)
    for filled in "d.fillna(0)", "np.nan_to_num(d)":
        res = smcace.nonignorable_iv(f"y ~ [{filled} ~ z]", frame, fixed_alpha=0).fit()
        expected = smcace.nonignorable_iv("y ~ [d ~ z]", F, fixed_alpha=0).fit()
        close(res.params, expected.params)


def test_errors_name_the_idle_instrument_and_the_model_to_use():
    frame = F.assign(lottery=F.index // 100).assign(z=lambda f: f.z.mask(f.lottery == 4, 1))
    with pytest.raises(IdentificationError, match=r"'z:C\(lottery\)\[4\]' does not vary"):
        smcace.nonignorable_iv("y ~ [d ~ z:C(lottery)] | lottery", frame)
    for options in {"treatment": ["d", "z"]}, {"assignment": "v0"}:
        with pytest.raises(DataError, match=r'nonignorable_iv\("y ~ \[d'):
            row(**options)


def test_an_event_coded_0_and_100_is_in_percentage_points():
    frame = F.assign(y=(F.y > -0.2).where(F.y.notna()).astype(float))
    risk, percent = (cace(frame.assign(y=frame.y * k), "y ~ 1").fit() for k in (1, 100))
    close(percent.cace.conf_int(), 100 * risk.cace.conf_int(), 1e-6)
    close(percent.complier_means.params, [100, 100, 1, 1] * risk.complier_means.params, 1e-6)
    grids = (res.sensitivity(scale="delta").frame.delta1.abs().max() for res in (percent, risk))
    close(list(grids), [100, 1])
    own, expected = (res.robustness(-k / 5).breakdown for res, k in ((percent, 100), (risk, 1)))
    scale = [1, 1, 100, 100, 1, 1]
    close(own.fillna(0) / scale, expected.fillna(0), 1e-5)
    assert "(percentage points)" in text(percent)


def test_the_numbers_that_a_pivot_gives_as_names_work():
    frame = F.rename(columns={"v0": 0, "v1": 2, "v2": 4.0, "v3": 8, "y": 12})
    expected = row(controls="v0", history=VISITS)
    close(row(frame, "Q('12') ~ 1", controls=[0], history=[2, 4, 8]), expected)
    close(row(frame, "12 ~ 1", controls=0, history=[2, 4, 8]), expected)
    report = smcace.attrition_report(
        12, frame, assignment="z", treatment="d", baseline=0, history=[2, 4, 8]
    )
    close(report.frame.loc[("12", "this estimate"), "estimate"], expected["estimate"])


def test_a_sas_zero_is_zero_and_its_bytes_get_advice():
    close(row(F.astype(float).replace(0, 5.397605346934028e-79)), row())
    frame = F.assign(z=F.z.map({0: b"Placebo", 1: b"Active"}))
    with pytest.raises(DataError, match='encoding="utf-8"'):
        row(frame)
    with pytest.raises(DataError, match='encoding="utf-8"'):
        smcace.attrition_report("y", frame, assignment="z")


def test_a_covariate_that_one_arm_alone_has_leaks_no_warning():
    assert np.isfinite(row(F.assign(age=F.v0.where(F.z == 1)), controls="age")["se"])


def test_asking_for_replicates_asks_for_the_bootstrap():
    models = cace(F, "y ~ 1"), smcace.nonignorable_iv("y ~ [d ~ z]", F)
    for model in *models, smcace.ShadowMean.from_formula("y ~ 1", F, fixed_alpha=0):
        assert model.fit(n_boot=5, rng=0).cov_type == "bootstrap"
        assert model.fit(n_boot=5, cov_type="sandwich").cov_type == "sandwich"


def named(outcome):
    return smcace.attrition_report(outcome, F.rename(columns={"y": outcome}), assignment="z")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_greek_and_signs_compile(tmp_path):
    report = named("ΔHbA1c ≥65 µg βé")
    body = report.to_latex() + report.summary().as_latex()
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
    (tmp_path / "paper.tex").write_text(document + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    assert not subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode


def test_latex_sets_symbols_as_mathematics_and_stops_at_a_lost_character():
    assert r"\ensuremath{\Delta}HbA1c \ensuremath{\geq}65" in named("ΔHbA1c ≥65").to_latex()
    for own in named("血糖").to_latex(), named("血糖").summary().as_latex():
        assert own.startswith(r"\global\tracinglostchars=3")


def test_the_pages_figures_keep_their_labels_as_dark_text():
    with plt.style.context("dark_background"):
        page = named("血糖").to_html()
    figures = [base64.b64decode(own).decode() for own in re.findall(r"base64,([^\"]+)", page)]
    assert all("血糖" in re.sub(r"<!--.*?-->", "", figure) for figure in figures[::2])
    assert all("fill: #ffffff" in figure for figure in figures)


def test_on_a_dark_style_lines_are_light_and_boxes_dark():
    report = named("y")
    with plt.style.context("dark_background"):
        forest, flow = cace(F, "y ~ 1").compare().plot(), report.plot_flow()
    assert min(forest.collections[0].get_color()[0][:3]) > 0.9
    assert all(max(to_rgb(box.get_facecolor())) < 0.2 for box in flow.patches)
    plt.close("all")


def test_a_summarys_own_tables_keep_text_as_text():
    name = "=<b>a_1&"
    table = cace(F.rename(columns={"y": name}), f"Q({name!r}) ~ 1").fit().summary().tables[0]
    assert "&lt;b&gt;" in table.as_html()
    assert "<b>" not in table.as_html() + table._repr_html_()
    assert r"a\_1\&" in table.as_latex_tabular()
    assert r"\\_" not in table.as_latex_tabular()


def test_a_footer_has_the_range_of_its_rows_degrees_of_freedom():
    frame = F.assign(rare=1 * (F.index < 9))
    own = cace(frame, "y ~ rare", treatment=None, fixed_alpha=0).fit().cace
    assert f"t with {own.df.min():.3g} to {own.df.max():,.0f} df" in text(own)
