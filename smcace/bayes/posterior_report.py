"""The parts of a summary that both Bayesian models share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from smcace.bayes.chains import Unmixed, by_chain
from smcace.report.cautions import Caution
from smcace.report.fits import Parts
from smcace.report.summary import Summary, Table


class PosteriorTables(NamedTuple):
    """The draws, and their summary ``frame`` with intervals at level 1 - ``alpha``."""

    draws: pd.DataFrame
    frame: pd.DataFrame
    converged: bool
    cautions: Sequence[Caution]
    alpha: float

    def summary(self, title: str, parts: Parts) -> Summary:
        """Put the parts under their title and the cautions."""
        title = title if self.converged else f"{title}: NOT CONVERGED"
        return Summary(title, [*map(str, self.cautions), *parts])

    def table(self, title: str, labels: Mapping[str, str], *, sign: bool = False) -> Table | str:
        """Tabulate those labelled quantities that were drawn; ``sign`` adds P(quantity > 0)."""
        rows = self.frame.loc[[name for name in labels if name in self.draws]].rename(index=labels)
        columns = {
            "median": rows["median"],
            f"[{self.alpha / 2:g}": rows["lower"],
            f"{1 - self.alpha / 2:g}]": rows["upper"],
            **({"P(>0)": rows["p_positive"].map(_probability)} if sign else {}),
            "R-hat": rows["r_hat"].map("{:.3f}".format),
            "ESS": rows[["ess_bulk", "ess_tail"]].min(axis=1).map("{:,.0f}".format),
        }
        return Table(title, pd.DataFrame(columns)) if len(rows) else ""

    def sampler_fact(self) -> tuple[str, str]:
        chains, draws = by_chain(self.draws).shape[1:]
        return "Draws", f"{chains} chains of {draws:,}; largest R-hat {self.frame.r_hat.max():.3f}"

    def unconverged(self, remedy: str) -> Parts:
        """Return what stands in for the estimate when there is none."""
        effect = self.draws.iloc[:, 0]
        chains = effect.groupby("chain").quantile(np.array([0.05, 0.5, 0.95])).unstack()
        title = f"Where each chain went for {effect.name}; these are not estimates"
        return [remedy, Table(title, chains.set_axis(["5%", "50%", "95%"], axis=1))]


def _probability(share: float) -> str:
    """A few thousand draws cannot show certainty."""
    return "<0.001" if share < 0.001 else ">0.999" if share > 0.999 else f"{share:.3f}"


def not_converged(failure: Unmixed) -> str:
    return f"The sampler did not converge: {unmixed(failure)}."


def unmixed(failure: Unmixed) -> str:
    """Say why the draws cannot be trusted."""
    name, measure, value, limit = failure
    if measure == "r_hat":
        return f"the chains disagree on {name} (R-hat {value:.3f}, above {limit:g})"
    return f"{name} has {value:.0f} effective draws, fewer than {limit:g}"


def listed(values: tuple[float, ...]) -> str:
    """Write a distribution's parameters in brackets."""
    return f"({', '.join(f'{value:g}' for value in values)})"
