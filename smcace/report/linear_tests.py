"""statsmodels' methods for testing hypotheses, with its keywords in its order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from smcace.core.linalg import Array
from smcace.inference.estimates import Inference
from smcace.report.hypotheses import Contrast, constraints, contrasts_of, joint_test, square


class LinearTests:
    """
    The tests of `Estimates`.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
    >>> res = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit()
    >>> round(float(res.t_test("alpha = 0.5").pvalue), 2)
    0.18
    """

    @property
    def _inference(self) -> Inference:
        raise NotImplementedError

    @property
    def _df_resid(self) -> int:
        raise NotImplementedError

    def _terms(self) -> Sequence[str]:
        """The term that each estimate belongs to."""
        return self._inference.names

    @property
    def use_t(self) -> bool:
        """Whether intervals use the t distribution, as corrected or clustered ones do."""
        return bool(np.isfinite(self._inference.fewest_df))

    @property
    def df_resid_inference(self) -> float:
        """The degrees of freedom of a t test: the fewest if `use_t`, or rows less parameters."""
        return self._inference.fewest_df if self.use_t else self._df_resid

    def _under(self, cov_p: Any) -> Inference:
        """The estimates with another covariance, which the bootstrap's draws know nothing of."""
        estimates = self._inference
        if cov_p is None:
            return estimates
        return replace(
            estimates, cov=square("cov_p", cov_p, estimates.names), draws=None, allowance=None
        )

    def _contrasts(self, hypothesis: Any, cov_p: Any) -> tuple[Inference, Array]:
        estimates = self._under(cov_p)
        return contrasts_of(estimates, *constraints(hypothesis, estimates.names))

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """
        Test linear hypotheses one at a time.

        A ratio on its own is tested as in its table: on the log scale, and against 1 unless
        another value is stated.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            Text such as ``"CACE.S = 0"``, a matrix R, or a pair (R, q).
        cov_p : array_like, optional
            A covariance to use in place of the estimates' own. Intervals are then Wald ones, and
            stay widened for what is unknown of alpha.
        use_t : bool, optional
            Use the t distribution; by default as the estimates do.
        """
        contrasts, null = self._contrasts(r_matrix, cov_p)
        if use_t is not None and use_t != self.use_t:
            contrasts = replace(contrasts, df=self._df_resid if use_t else np.inf, allowance=None)
        return Contrast(contrasts, null)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """
        Test linear hypotheses jointly.

        Parameters
        ----------
        r_matrix, cov_p
            As in `t_test`.
        invcov : array_like, optional
            The inverse covariance of the combinations, in place of the one that is computed.
        use_f : bool, optional
            Use the F distribution; by default if `use_t`. Its denominator has the fewest degrees
            of freedom among the estimates that are tested.
        df_constraints : int, optional
            The number of constraints; by default the rank of their covariance.
        scalar : bool
            As in statsmodels; False wraps the statistic in a 1-by-1 array.
        """
        contrasts, null = self._contrasts(r_matrix, cov_p)
        if invcov is not None:
            cov = np.linalg.pinv(square("invcov", invcov, contrasts.names))
            contrasts = replace(contrasts, cov=cov, allowance=None)
        test = joint_test(contrasts, null, self.use_t if use_f is None else use_f, df_constraints)
        if not scalar:
            test.statistic = np.array([[test.statistic]])
        return test

    def f_test(self, r_matrix: Any, cov_p: Any = None, invcov: Any = None) -> ContrastResults:
        """Test linear hypotheses jointly, as `wald_test` with ``use_f=True``."""
        return self.wald_test(r_matrix, cov_p, invcov, use_f=True)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """
        Test each term's coefficients jointly.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms of one column.
        extra_constraints : list of (str, hypothesis), optional
            Further tests, each with its name.
        combine_terms : list of str, optional
            For each, one more test of all the terms whose names contain it.
        scalar : bool
            As in `wald_test`.
        """
        terms, identity = np.array(self._terms()), np.eye(len(self._inference.names))
        testable = np.isfinite(self._inference.pvalues())
        hypotheses = []
        for term in dict.fromkeys(terms.tolist()):
            members = terms == term
            if testable[members].all() and not (skip_single and members.sum() == 1):
                hypotheses.append((term, identity[members]))
        for text in [combine_terms] if isinstance(combine_terms, str) else combine_terms or ():
            if not (members := np.char.find(terms, text) >= 0).any():
                raise ValueError(f"combine_terms: no term's name contains {text!r}.")
            hypotheses.append((text, identity[members]))
        hypotheses += extra_constraints or ()
        rows = []
        for _, hypothesis in hypotheses:
            test = self.wald_test(hypothesis, scalar=scalar)
            count = test.df_num if self.use_t else test.df_denom
            rows.append((test.statistic, float(test.pvalue), count, test.df_denom))
        names = [name for name, _ in hypotheses]
        table = pd.DataFrame(rows, names, ["statistic", "pvalue", "df_constraint", "df_denom"])
        table = table if self.use_t else table.drop(columns="df_denom")
        return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=table)
