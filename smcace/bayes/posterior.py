"""What the results of both Bayesian models have in common."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from smcace.bayes.chains import by_chain, diagnose, extra, failure
from smcace.core.threads import WARNING_FILTERS
from smcace.errors import NotAvailableError, check_choice, warn
from smcace.inference.estimates import critical_value
from smcace.report.cautions import Caution, NotConverged, attach
from smcace.report.summary import Summary, Table
from smcace.storage import Saved, from_record, record_of
from smcace.storage.frames import frame_from, frame_record
from smcace.storage.records import inference_from, inference_record

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Posterior(Saved):
    """
    Posterior draws, with their summaries, diagnostics and plots.

    Attributes
    ----------
    draws : DataFrame
        One column a quantity, the effect first, indexed by chain and draw.
    converged : bool
    cautions : tuple of Caution
    model
    nobs : int
    """

    _title: ClassVar[str]

    def __init__(
        self, model: Any, draws: pd.DataFrame, diagnostics: pd.DataFrame, extras: dict[str, Any]
    ) -> None:
        self.model, self.nobs = model, model.nobs
        self._draws, self._diagnostics, self._extras = draws, diagnostics, extras
        self._failure = failure(diagnostics)

    @classmethod
    def _checked(cls, model: Any, draws: pd.DataFrame, **extras: Any) -> Self:
        with WARNING_FILTERS:
            results = cls(model, draws, diagnose(draws), extras)
        if results._failure:
            warn(f"The sampler did not converge: {results._failure}.", ConvergenceWarning)
        return results

    def _record(self) -> dict[str, Any]:
        extras = dict(self._extras)
        if extras.get("bounds"):
            extras["bounds"] = inference_record(extras["bounds"])
        if "rows_membership" in extras:
            extras["rows_membership"] = frame_record(extras["rows_membership"])
        frames = {
            "draws": frame_record(self._draws),
            "diagnostics": frame_record(self._diagnostics),
        }
        return {"model": record_of(self.model), **frames, **extras}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Self:
        extras = {
            k: v for k, v in record.items() if k not in ("kind", "model", "draws", "diagnostics")
        }
        if extras.get("bounds"):
            extras["bounds"] = inference_from(extras["bounds"])
        if "rows_membership" in extras:
            extras["rows_membership"] = frame_from(extras["rows_membership"])
        draws, diagnostics = frame_from(record["draws"]), frame_from(record["diagnostics"])
        return cls(from_record(record["model"]), draws, diagnostics, extras)

    @property
    def draws(self) -> pd.DataFrame:
        """The draws after warm-up, converged or not."""
        return self._draws.copy()

    @property
    def converged(self) -> bool:
        """
        Whether the chains agree and are long enough.

        The effect needs an R-hat of at most 1.01 and 400 effective draws in the bulk and the
        tails; every other quantity needs 1.05 and 100.
        """
        return not self._failure

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """What to know before quoting the numbers; they follow from the stored draws."""
        if self._failure:
            return NotConverged(self._failure, "posterior"), *self._own_cautions()
        return tuple(self._own_cautions())

    def _own_cautions(self) -> list[Caution]:
        """The model's own cautions."""
        return []

    def _require_convergence(self) -> None:
        if self._failure:
            raise NotAvailableError(f"The sampler did not converge: {self._failure}.")

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """
        Return each quantity's posterior summary and diagnostics.

        Parameters
        ----------
        alpha : float
            The posterior probability outside the equal-tailed interval.

        Returns
        -------
        DataFrame
            median, mean, sd, lower, upper and p_positive, which are NaN unless the chains
            converged; then r_hat, ess_bulk and ess_tail. Any cautions are in ``attrs["cautions"]``.
        """
        lower, median, upper = self._draws.quantile(_levels(alpha)).to_numpy()
        columns = {
            "median": median,
            "mean": self._draws.mean(),
            "sd": self._draws.std(),
            "lower": lower,
            "upper": upper,
            "p_positive": (self._draws > 0).mean(),
        }
        frame = pd.DataFrame(columns) * (1 if self.converged else np.nan)
        frame.loc[self._without_moments(), ["mean", "sd"]] = np.nan
        return attach(frame.join(self._diagnostics), self.cautions)

    def _without_moments(self) -> list[str]:
        """The quantities whose posterior has no mean."""
        return []

    def summary(self, alpha: float = 0.05) -> Summary:
        """
        Return a report that prints, and exports to HTML and LaTeX.

        Parameters
        ----------
        alpha : float
            The posterior probability outside the equal-tailed intervals.

        Returns
        -------
        Summary
            If the chains did not converge it shows them one by one, and gives no estimate.
        """
        title = self._title + ": NOT CONVERGED" * bool(self._failure)
        report = self._report(self.summary_frame(alpha), alpha)
        return Summary(title, [*map(str, self.cautions), *report])

    def _report(self, frame: pd.DataFrame, alpha: float) -> list[Table | str]:
        raise NotImplementedError

    def _sampler_fact(self) -> tuple[str, str]:
        chains, draws = by_chain(self._draws).shape[1:]
        worst = self._diagnostics.r_hat.max()
        return "Draws", f"{chains} chains of {draws:,}; largest R-hat {worst:.3f}"

    def _unconverged(self, remedy: str) -> list[Table | str]:
        """What stands in for the estimate when there is none."""
        effect = self._draws.iloc[:, 0]
        chains = effect.groupby("chain").quantile(np.array([0.05, 0.5, 0.95])).unstack()
        title = f"Where each chain went for {effect.name}; these are not estimates"
        return [remedy, Table(title, chains.set_axis(["5%", "50%", "95%"], axis=1))]

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _chains(self, name: str | None) -> tuple[Any, str]:
        name = self._draws.columns[0] if name is None else name
        check_choice("name", name, self._draws.columns)
        return by_chain(self._draws[[name]])[0], name

    def plot(
        self, name: str | None = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """
        Draw a posterior with its median and interval; unconverged chains are drawn apart.

        Parameters
        ----------
        name : str, optional
            A column of ``draws``; by default the effect.
        alpha : float
            The posterior probability outside the interval.
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        from smcace.bayes import plots

        values, name = self._chains(name)
        if self._failure:
            return plots.rival_chains(values, name, ax)
        return plots.density(values.ravel(), name, _levels(alpha), self._bounds_of(name), ax)

    def _bounds_of(self, name: str) -> Sequence[float]:
        """Bounds to draw beside a quantity's posterior."""
        return ()

    def plot_trace(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """
        Draw each chain's path, one after another.

        Parameters
        ----------
        name : str, optional
            A column of ``draws``; by default the effect.
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        from smcace.bayes import plots

        values, name = self._chains(name)
        return plots.trace(values, name, self._diagnostics.loc[name], ax)

    def to_arviz(self) -> Any:
        """
        Return the draws as a ``posterior`` group, in the container that ArviZ takes.

        Returns
        -------
        xarray.DataTree or arviz.InferenceData
            The latter if ArviZ 0.x is installed, which cannot read a DataTree.

        Examples
        --------
        >>> table = smcace.datasets.load_vitamin_a()
        >>> model = smcace.BayesianLATE.from_counts(table, outcome="survived", model="wald")
        >>> model.fit(rng=0).to_arviz()["posterior"]["late"].shape
        (4, 2000)
        """
        xarray = extra("xarray")
        # A DataTree reads a slash in a name as a path.
        draws = self._draws.rename(columns=lambda name: name.replace("/", "\N{DIVISION SLASH}"))
        posterior = xarray.Dataset.from_dataframe(draws.copy())
        posterior.attrs["cautions"] = "\n".join(map(str, self.cautions))
        if find_spec("arviz") and (arviz := extra("arviz")).__version__.startswith("0."):
            return arviz.InferenceData(posterior=posterior)
        return xarray.DataTree.from_dict({"posterior": posterior})

    def remove_data(self) -> None:
        """Delete the rows from these results; the draws and the summary stay."""
        self.model = self.model._without_data()
        self._extras = {k: v for k, v in self._extras.items() if not k.startswith("rows_")}


def _levels(alpha: float) -> list[float]:
    critical_value(alpha)  # refuses a coverage given in its place
    return [alpha / 2, 0.5, 1 - alpha / 2]


def posterior_table(
    title: str, frame: pd.DataFrame, labels: Mapping[str, str], alpha: float, *, sign: bool = False
) -> Table:
    """Tabulate those labelled rows that a summary frame has; ``sign`` adds P(quantity > 0)."""
    rows = frame.loc[[name for name in labels if name in frame.index]].rename(index=labels)
    columns = {
        "median": rows["median"],
        f"[{alpha / 2:g}": rows["lower"],
        f"{1 - alpha / 2:g}]": rows["upper"],
        **({"P(>0)": rows["p_positive"].map(_probability)} if sign else {}),
        "R-hat": rows["r_hat"].map("{:.3f}".format),
        "ESS": rows[["ess_bulk", "ess_tail"]].min(axis=1).map("{:,.0f}".format),
    }
    return Table(title, pd.DataFrame(columns))


def _probability(share: float) -> str:
    """A few thousand draws cannot show certainty."""
    return "<0.001" if share < 0.001 else ">0.999" if share > 0.999 else f"{share:.3f}"
