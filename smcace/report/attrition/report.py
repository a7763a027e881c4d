"""The attrition report as users read and export it."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from smcace.report import cautions, documents
from smcace.report.attrition import tables
from smcace.report.attrition.analysis import OutcomeAnalysis
from smcace.report.attrition.flow import Flow
from smcace.report.attrition.study import Study
from smcace.report.latex import guarded
from smcace.report.summary import Summary, Table, bullets
from smcace.storage.fields import StoredFields

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# This many outcomes fit side by side in text, or on a page.
_PANEL = 3
_BY_VISIT = "dropout by visit, and the effect at each if missing at random"
# A table's note has fewer words than this.
_NOTE = 80
_KEY = (
    "Standard errors are in parentheses, and intervals in brackets. P-values test no effect, and "
    "are adjusted over the outcomes by Holm's method."
)
_SHARES = "Share measured by arm, and tests of attrition"
_SHARES_KEY = (
    "The difference is in points, adjusted as the effect is, with its standard error. The columns "
    "marked p hold p-values, which are not adjusted over the outcomes."
)
_TRACKING = (
    "After a follow-up, the shares are effective tracking rates: the pursued stand in for all who "
    "did not answer at first."
)
_ALLOWANCE = (
    "Allowing for selective dropout keeps the estimate under missing at random, and widens its "
    "interval because the missing may differ from similar people who were measured."
)
_SELECTION = "The selection model lets dropout depend on the outcome, as stated for each."
_TESTS = {
    "p: shares": "p: shares tests for differential attrition: that assignment did not change the "
    "share measured.",
    "p: stayers": "p: stayers and p: everyone test for selective attrition (Ghanem, Hirshleifer "
    "and Ortiz-Becerra). The first asks whether the arms had the same outcome at baseline among "
    "those who stayed, and among those who left; the second whether all four groups did.",
}
_METHODS = {
    "MAR": "Missing at random takes the missing to be like measured people with the same arm, "
    "treatment and covariates.",
    "inverse probability weighting": "The weights come from a logit of being measured in each arm.",
    "jump to reference": "With earlier visits, missing at random is given those too. Under jump to "
    "reference, those who leave lose the effect at once; under copy reference, they go on as "
    "controls with their visits would.",
    "class model": "Dropout by who complies lets compliers leave at another rate than the others, "
    "and assumes that assignment itself makes nobody leave.",
    "Kling-Liebman 0.1": "Kling-Liebman ranges put the missing outcomes at their arm's measured "
    "mean, so many SDs above it in one arm and below it in the other; their interval "
    "covers both ends.",
    "Lee bounds": "Lee bounds concern those who would stay either way, and assume that "
    "dropout moves in one direction only; their interval is Imbens and Manski's.",
    "bounds": "Worst-case bounds let a missing outcome lie anywhere in the observed range.",
}


class AttritionReport(StoredFields, kind="attrition report"):
    """
    A study's outcomes under the analyses of attrition that referees ask for.

    With more than two arms, the frames have a level ``arm`` after ``outcome``, and the keys of the
    dicts are such pairs.

    Attributes
    ----------
    frame : DataFrame
        A row for each ``outcome`` and ``method``, with the columns of `Comparison.frame` and
        ``pvalue_holm``, which is adjusted over the outcomes within a method. The method "this
        estimate" is the fit's own: by default missing at random with the allowance for selective
        dropout. ``control_mean`` is that of the control arm's respondents; ``respondents``,
        ``rows`` and ``first_stage`` follow. The last is the compliers' share or, with ``terms``,
        the least effective F.
    tests : DataFrame
        A row for each ``outcome`` and ``test``, with its ``pvalue``. Differential attrition also
        has the arms' response rates, and their difference under the design with its error.
    flow : DataFrame
        Counts by arm, from assignment to analysis.
    visits : DataFrame
        With ``history``, a row for each ``outcome`` and ``visit``: how many of each arm were last
        seen there, and the effect at that visit if it is missing at random given the earlier ones.
    breakdown : DataFrame
        The outcomes' `Robustness.breakdown`, one below the other.
    robustness : dict
        The `Robustness` of each outcome that has missing values.
    failures : dict
        Why each outcome that could not be fitted could not.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> report = smcace.attrition_report("y", trial, assignment="z", baseline="x2")
    >>> list(report.tests.loc["y"].index[:2])
    ['differential attrition', 'selective attrition, respondents']
    >>> "caption" in report.to_latex()
    True
    """

    def __init__(
        self,
        analyses: Mapping[str, OutcomeAnalysis],
        flow: Flow,
        study: Study,
        level: float,
        by_arm: Mapping[str, tuple[str, str]],
    ) -> None:
        """With several arms, ``by_arm`` gives the outcome and the arm that each name stands for."""
        self._analyses, self._flow, self._study, self.level = analyses, flow, study, level
        robustness = {
            name: analysis.robustness for name, analysis in analyses.items() if analysis.robustness
        }
        points = {name: result.breakdown for name, result in robustness.items()}
        breakdown = pd.concat(points, names=["outcome"]) if points else pd.DataFrame()
        self.frame, self.tests, self.visits, self.breakdown = (
            tables.with_arms(frame, by_arm)
            for frame in (
                tables.effects(analyses),
                tables.tests(analyses),
                tables.visits(analyses),
                breakdown,
            )
        )
        self.flow = flow.counts
        self.failures = {
            by_arm.get(k, k): analysis.failure
            for k, analysis in analyses.items()
            if analysis.failure
        }
        self.robustness = {by_arm.get(name, name): result for name, result in robustness.items()}
        self.frame.attrs["cautions"] = self._warnings

    @property
    def _warnings(self) -> list[str]:
        failed = (
            (name, analysis.failure)
            for name, analysis in self._analyses.items()
            if analysis.failure
        )
        lines = [f"{name} could not be fitted. {why}" for name, why in failed]
        return lines + self._shared("warnings")

    @property
    def _notes(self) -> list[str]:
        return self._shared("notes") + self._shared("advice")

    def _shared(self, key: str) -> list[str]:
        """Return each outcome's sentences once, with the outcomes that they concern."""
        outcomes: dict[str, list[str]] = {}
        for name, analysis in self._analyses.items():
            for sentence in getattr(analysis, key):
                outcomes.setdefault(sentence, []).append(name)
        lines = []
        for sentence, names in outcomes.items():
            separator = "; " if any("," in name for name in names) else ", "
            lines.append(f"{separator.join(names)}: {sentence}")
        return lines

    @property
    def _table(self) -> pd.DataFrame:
        return tables.main_table(self._analyses, tables.by_name(self.frame), self.level)

    def _panels(self) -> list[pd.DataFrame]:
        table = self._table
        return [table.iloc[:, i : i + _PANEL] for i in range(0, table.shape[1], _PANEL)]

    def _definitions(self) -> list[str]:
        """Explain each method, row and test that the tables hold."""
        analyses = tables.fitted(self._analyses).values()
        methods = self.frame.dropna(subset=["estimate", "low"], how="all").index.unique("method")
        texts = [_ALLOWANCE for analysis in analyses if analysis.is_allowed_for]
        texts += [_SELECTION for analysis in analyses if analysis.is_selective]
        texts += [text for method, text in _METHODS.items() if method in methods]
        if "jump to reference" in methods:
            texts.append(f"The reference arm, or controls, is {next(iter(analyses)).reference}.")
        texts += [text for result in self.robustness.values() for text in result._definitions]
        tests = tables.tests_table(self._analyses)
        texts += [text for column, text in _TESTS.items() if column in tests]
        return list(dict.fromkeys(texts))

    def _verdicts(self) -> list[str]:
        """Return a paragraph for each outcome that has missing values."""
        paragraphs = []
        for name, analysis in tables.fitted(self._analyses).items():
            sentences = []
            if analysis.is_selective:
                sentences.append(f"The selection model for {name}: {analysis.assumption}")
            elif analysis.has_follow_up:
                sentences.append(f"For {name}: {analysis.assumption}")
            sentences += [
                analysis.robustness.paragraph if analysis.robustness else "",
                analysis.class_model,
            ]
            paragraphs.append(" ".join(filter(None, sentences)))
        return list(filter(None, paragraphs))

    def _opening(self) -> list[Table | str]:
        study = f"{self._study.estimand} {self._study.design()}".strip()
        return [bullets("Cautions", self._warnings), *self._verdicts(), study]

    @property
    def _shares_key(self) -> str:
        is_followed_up = any(analysis.has_follow_up for analysis in self._analyses.values())
        return f"{_TRACKING} {_SHARES_KEY}" if is_followed_up else _SHARES_KEY

    def _shares(self) -> list[Table | str]:
        table = tables.tests_table(self._analyses)
        return (
            [Table(_SHARES, table), self._shares_key] if len(table) else ["No outcome is missing."]
        )

    def _by_visit(self) -> list[Table]:
        return [
            Table(f"{name}: {_BY_VISIT}", tables.visits_table(analysis, self.level))
            for name, analysis in tables.fitted(self._analyses).items()
            if len(analysis.visits)
        ]

    def summary(self) -> Summary:
        """
        Return the whole report as text, without its figures.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(300, rng=0)
        >>> report = smcace.attrition_report("y", trial, assignment="z", baseline="x2")
        >>> print(report.summary().title)
        Attrition report
        """
        parts = [
            *self._opening(),
            *(Table(self._study.title, panel) for panel in self._panels()),
            _KEY,
        ]
        parts.append(Table("From assignment to analysis", self._flow.table()))
        parts += [self._flow.note and f"{self._flow.note}.", *self._shares(), *self._by_visit()]
        ending = bullets("Notes", self._notes), bullets("Definitions", self._definitions())
        return Summary("Attrition report", [*parts, *ending])

    def to_latex(
        self,
        path: str | PathLike[str] | None = None,
        *,
        caption: str | None = None,
        label: str = "tab:attrition",
    ) -> str:
        """
        Return the tables as LaTeX, which needs the booktabs package.

        Each float of effects holds three outcomes. One more has the tests of attrition, and an
        outcome with earlier visits has one by visit. A list of verdicts and definitions follows.

        Parameters
        ----------
        path : path, optional
            A file to write it to.
        caption : str, optional
            Plain text, which is escaped.
        label : str

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(300, rng=0)
        >>> report = smcace.attrition_report("y", trial, assignment="z", baseline="x2")
        >>> "Who left" in report.to_latex(caption="Who left")
        True
        """
        analyses, design = tables.fitted(self._analyses), self._study.design()
        note, further = [_KEY], [*self._warnings, *self._verdicts()]
        if raised := [
            c
            for analysis in analyses.values()
            if analysis.comparison
            for c in analysis.comparison.cautions
        ]:
            note.append(f"Caution: {cautions.labels(raised)}; see the further notes.")
        (note if len(" ".join([*note, design]).split()) < _NOTE else further).append(design)
        title = caption or self._study.title
        blocks = [documents.floats(self._panels(), title, label, note, tables.begins_section)]
        if len(shares := tables.tests_table(self._analyses)):
            blocks.append(documents.floats([shares], _SHARES, f"{label}-tests", [self._shares_key]))
        for i, table in enumerate(self._by_visit(), 1):
            about = ["The arms' columns count who was last seen at each visit."]
            frames = [table.frame.astype(str)]
            blocks.append(documents.floats(frames, table.title, f"{label}-visits{i}", about))
        further += [*self._shared("notes"), *self._definitions()]
        return _written(guarded("\n".join([*blocks, documents.notes_to(label, further)])), path)

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """
        Return the whole report as one page, which holds its own figures. It needs matplotlib.

        Parameters
        ----------
        path : path, optional
            A file to write it to.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(300, rng=0)
        >>> report = smcace.attrition_report("y", trial, assignment="z", baseline="x2")
        >>> "<table" in report.to_html()
        True
        """
        page = documents.Page("Attrition report")
        page.add(*self._opening())
        page.section(self._study.title)
        page.add(Table("", self._table))
        page.small(_KEY)
        page.section("From assignment to analysis")
        page.figure(self.plot_flow, "The flow of people by arm", self._flow.table())
        page.add(*self._shares(), *self._by_visit())
        for name, analysis in tables.fitted(self._analyses).items():
            assert analysis.comparison is not None
            page.section(name)
            threshold = analysis.robustness.threshold if analysis.robustness else 0.0
            forest = partial(analysis.comparison.plot, threshold=threshold)
            page.figure(forest, f"The effect on {name} under each assumption")
            if analysis.robustness and analysis.robustness._can_vary():
                page.figure(
                    analysis.robustness.plot, f"The effect on {name} if dropout is selective"
                )
        for title, sentences in ("Notes", self._notes), ("Definitions", self._definitions()):
            if sentences:
                page.section(title)
                page.add(bullets("", sentences))
        return _written(page.html(), path)

    def plot_flow(self, *, ax: "Axes | None" = None) -> "Axes":
        """
        Draw the flow diagram from assignment to analysis.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(300, rng=0)
        >>> report = smcace.attrition_report("y", trial, assignment="z", baseline="x2")
        >>> ax = report.plot_flow()
        """
        return self._flow.plot(ax)

    def __repr__(self) -> str:
        return self.summary().as_text()


def _written(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
