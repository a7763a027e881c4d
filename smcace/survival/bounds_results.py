"""The results of the trimming bounds."""

from typing import TYPE_CHECKING

from smcace.analyses.trimming import LIMITS, BoundsSpecification, imbens_manski
from smcace.base.results import Results
from smcace.base.study import Study
from smcace.report import bounds as report
from smcace.report import fits
from smcace.report.cautions import Caution, of_design

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from smcace.survival.bounds import TrimmingBounds


class BoundsResults(Results, kind="bounds results"):
    """
    The bounds from `TrimmingBounds`.

    ``params``, ``bse`` and ``conf_int`` concern each bound apart; `interval` is for the effect.

    Examples
    --------
    >>> trial = smcace.datasets.load_ardsnet(expand=True)
    >>> res = smcace.TrimmingBounds(trial.y, treatment=trial.z, survived=trial.survived).fit()
    >>> low, high = res.interval()
    >>> low < res.lower < res.upper < high
    True
    """

    model: "TrimmingBounds"
    _study: Study[BoundsSpecification]
    _TITLE = report.TITLE

    @property
    def lower(self) -> float:
        """The lower bound."""
        return float(self._effects.values[0])

    @property
    def upper(self) -> float:
        """The upper bound."""
        return float(self._effects.values[1])

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """
        Return the Imbens-Manski confidence interval for the effect, at level 1 - alpha.

        Examples
        --------
        >>> trial = smcace.datasets.load_ardsnet(expand=True)
        >>> res = smcace.TrimmingBounds(trial.y, treatment=trial.z, survived=trial.survived).fit()
        >>> np.round(res.interval(), 2).tolist()
        [-0.27, 0.04]
        """
        return imbens_manski(self._effects.take(LIMITS), alpha)

    def _model_cautions(self, level: float = 0.95) -> list[Caution]:
        return report.cautions(self._fit) + of_design(self._study.sample)

    def _model_notes(self) -> list[str]:
        return report.notes(self._fit, self._study.spec)

    def _report(self, alpha: float) -> fits.Parts:
        return report.summary(self._study.sample, self._study.spec, self._fit, self.notes, alpha)

    def plot(self, *, alpha: float = 0.05, ax: "Axes | None" = None) -> "Axes":
        """
        Draw the bounds as a thick bar within the Imbens-Manski interval.

        Examples
        --------
        >>> trial = smcace.datasets.load_ardsnet(expand=True)
        >>> res = smcace.TrimmingBounds(trial.y, treatment=trial.z, survived=trial.survived).fit()
        >>> ax = res.plot()
        """
        from smcace.report import plots

        limits = self.lower, self.upper
        return plots.bounds(limits, self.interval(alpha), self._outcome, self.cautions, ax)
