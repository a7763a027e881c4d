"""The CACE model as users build and fit it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from smcace.base.fitting import Settings, infer
from smcace.base.likelihood_model import LikelihoodModel
from smcace.base.profiles import profile_likelihood
from smcace.base.results import unidentified_figures
from smcace.cace import prediction, rivals, surfaces
from smcace.cace.checks.diagnostics import Diagnostics
from smcace.cace.context import Context, checked_context
from smcace.cace.estimators import pick_estimator
from smcace.cace.plan import Plan, make_plan
from smcace.cace.results import CACEResults
from smcace.core.bootstrap import Seed
from smcace.core.linalg import Array
from smcace.core.parallel import one_thread
from smcace.core.problem import Problem
from smcace.inputs.arrays import read_arrays
from smcace.inputs.reading import read_frame
from smcace.inputs.study import Study
from smcace.inputs.syntax import caller_scope
from smcace.report.comparison import Comparison
from smcace.report.profile import ProfileLikelihood
from smcace.report.sensitivity import Sensitivity
from smcace.storage.recipes import recorded

Sign = Literal["positive", "negative"] | None


class NonignorableCACE(LikelihoodModel[Plan]):
    """
    The complier average causal effect when response may depend on the outcome itself.

    In treatment arm d, ``P(response) = expit(alpha_d * y + phi_d'u)``. Most users build the
    model with `from_formula`, which describes the options; the constructor takes arrays.

    Parameters
    ----------
    endog : array_like
        The outcome, with NaN for nonresponse.
    exog : array_like
        The outcome's terms, with a column of ones.
    assignment, treatment : array_like
    exog_selection : array_like or tuple of two, optional
        The terms u. By default ``exog`` and ``controls``, less ``shadow``.
    shadow, controls, compliance, propensity, augment : array_like, optional
        Columns for each role. ``shadow`` may hold the assignment itself.
    weights, cluster, sampling_strata : array_like, optional
    alpha_sign, fixed_alpha, family
        As in `from_formula`.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> exog = trial[["x1", "x2"]].assign(const=1)
    >>> model = smcace.NonignorableCACE(
    ...     trial.y, exog, assignment=trial.z, treatment=trial.d, shadow=trial[["x2"]]
    ... )
    >>> list(model.fit().cace.params.index)
    ['CACE', 'CACE.Intercept', 'CACE.x1', 'CACE.x2']
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        assignment: Any,
        treatment: Any,
        exog_selection: Any = None,
        shadow: Any = None,
        alpha_sign: Sign | tuple[Sign, Sign] = None,
        fixed_alpha: float | tuple[float | None, float | None] | None = None,
        family: Literal["normal", "binomial"] | None = None,
        controls: Any = None,
        compliance: Any = None,
        propensity: Any = None,
        augment: Any = None,
        weights: Any = None,
        cluster: Any = None,
        sampling_strata: Any = None,
    ) -> None:
        study = read_arrays(
            endog,
            exog,
            matrices=_roles(exog_selection, shadow, controls, compliance, propensity, augment),
            indicators={"assignment": assignment, "treatment": treatment},
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
        )
        self._start(study, family, fixed_alpha, alpha_sign)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        assignment: str,
        treatment: str,
        selection: str | tuple[str | None, str | None] | None = None,
        shadow: str | list[str] | None = None,
        alpha_sign: Sign | tuple[Sign, Sign] = None,
        fixed_alpha: float | tuple[float | None, float | None] | None = None,
        family: Literal["normal", "binomial"] | None = None,
        controls: str | list[str] | None = None,
        compliance: str | list[str] | None = None,
        propensity: str | list[str] | None = None,
        augment: str | list[str] | None = None,
        weights: str | None = None,
        cluster: str | None = None,
        sampling_strata: str | None = None,
        missing: Literal["drop", "raise", "indicator"] = "drop",
        subset: Any = None,
        eval_env: Any = None,
        engine: Literal["patsy", "formulaic"] = "patsy",
    ) -> Self:
        """
        Build the model from a frame. Rows with a missing outcome are data, and are kept.

        A pair is a tuple ordered (D=0, D=1); a single value stands for both arms.

        Parameters
        ----------
        formula : str
            The outcome and the terms along which the effect may vary, as ``"y ~ x1 + x2"``.
        data : DataFrame
            A pandas or polars frame, or a dict of columns.
        assignment, treatment : str
            Columns coded 0/1, True/False, yes/no or treated/control.
        selection : str or pair, optional
            The terms that response depends on besides the outcome. By default the outcome's
            terms and the controls, less ``shadow``. A term that is left out does not thereby
            become a shadow variable.
        shadow : str or list of str, optional
            Terms that predict the outcome but, given it, not response. May name the assignment.
        alpha_sign : {"positive", "negative"} or pair, optional
            Positive means that larger outcomes are reported more often. The sign narrows the
            range of alpha that is searched or shown; alone it gives the default no estimate.
        fixed_alpha : float or pair, optional
            Alpha in the outcome's units; 0 is missing at random, and None leaves an arm's free.
        family : {"normal", "binomial"}, optional
            By default binomial for a two-valued outcome.
        controls : str, optional
            Outcome terms with one coefficient for all strata; they do not modify the effect.
        compliance : str, optional
            Terms for the class shares in the likelihood.
        propensity : str, optional
            Terms given which assignment is random. They are added to every other design.
        augment : str, optional
            Further terms for completing the outcomes, which make the default doubly robust.
        weights, cluster, sampling_strata : str, optional
            Columns for sampling weights, independent clusters, and strata of the sampling.
        missing : {"drop", "raise", "indicator"}
            For rows with a missing covariate: drop them with a warning, refuse them, or fill
            the covariate in and add a flag.
        subset : array_like, optional
            A boolean mask, or labels of the index.
        eval_env : int or mapping, optional
            Where formulas find other names: frames up from the caller, or a namespace.
        engine : {"patsy", "formulaic"}

        Returns
        -------
        NonignorableCACE

        Raises
        ------
        DataError
            If a column is malformed or ambiguous.
        IdentificationError
            If the first stage is significantly negative, or a cell has no respondents.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(rng=0)
        >>> model = smcace.NonignorableCACE.from_formula(
        ...     "y ~ x1 + x2", trial, assignment="z", treatment="d", shadow="x2"
        ... )
        >>> model.fit().identified
        True
        """
        if isinstance(selection, list):
            raise ValueError('selection is text, as "x1 + x2", or a tuple (for D=0, for D=1).')
        study = read_frame(
            formula,
            data,
            caller_scope(eval_env),
            sides=_roles(selection, shadow, controls, compliance, propensity, augment),
            indicators={"assignment": assignment, "treatment": treatment},
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
            missing=missing,
            subset=subset,
            engine=engine,
        )
        model = cls.__new__(cls)
        model._start(study, family, fixed_alpha, alpha_sign)
        return model

    def _start(self, study: Study, family: str | None, fixed_alpha: Any, alpha_sign: Any) -> None:
        self._setup(study, make_plan(study, family, fixed_alpha, alpha_sign))
        # Built now, so that a design without a first stage fails where it is stated.
        self.__dict__["_context"] = checked_context(study, self._plan)

    @cached_property
    def _context(self) -> Context:
        return checked_context(self._study, self._plan)

    @property
    def _problem(self) -> Problem:
        return self._context.problem

    def _parameters(self) -> dict[str, float | None]:
        return self._plan.parameters()

    def fit(
        self,
        start_params: Any = None,
        *,
        estimator: Literal["robust", "ml", "two-step"] = "robust",
        cov_type: Literal["nonrobust", "sandwich", "bootstrap", "HC0", "cluster"] | None = None,
        n_boot: int = 999,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        odds: Literal["logit", "kernel"] = "logit",
        maxiter: int = 200,
        disp: bool = False,
    ) -> CACEResults:
        """
        Estimate the effect.

        Parameters
        ----------
        start_params : array_like, optional
            One more starting point for the likelihood, in the order of ``exog_names``.
        estimator : {"robust", "ml", "two-step"}
            "robust" takes each alpha from ``fixed_alpha`` or ``shadow``, and needs no normal
            outcome for the effect; with neither, the results give a range. "ml" maximises the
            whole likelihood, in which outcomes are normal. "two-step" is the paper's estimator.
        cov_type : {"sandwich", "bootstrap", "nonrobust"}, optional
            By default the bootstrap if the likelihood estimates an alpha, and otherwise the
            sandwich, which "HC0" and "cluster" also mean. "nonrobust" is for unweighted "ml".
        n_boot : int
            Bootstrap replicates, up to 1,000,000.
        rng : int or Generator, optional
            The draws depend on this alone, not on ``n_jobs`` or the order of the rows.
        n_jobs : int, optional
            Workers for the bootstrap, as in joblib.
        progress : bool, optional
            By default a bar shows on long work in a terminal or a notebook.
        odds : {"logit", "kernel"}
            "kernel" leaves the dependence of response on the covariates unrestricted.
        maxiter : int
            Newton iterations for each start.
        disp : bool
            Print how the likelihood search ended.

        Returns
        -------
        CACEResults

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(rng=0)
        >>> model = smcace.nonignorable_cace(
        ...     "y ~ x1 + x2", trial, assignment="z", treatment="d", shadow="x2"
        ... )
        >>> res = model.fit(estimator="ml", cov_type="sandwich")
        >>> model.loglike(res.params) == res.llf
        True
        """
        chosen = pick_estimator(estimator, self._plan, odds)
        settings = Settings(cov_type, n_boot, rng, n_jobs, progress, maxiter)
        settings = settings.checked(self._study, is_likelihood=chosen.is_likelihood)
        context = self._context.with_odds(odds)
        with one_thread():
            start = self._start_from(start_params)
            fit = infer(chosen.fit(context, maxiter, start), estimator, self._study, settings)
            extras = self._likelihood_extras(fit, disp) | {"odds": odds}
            if fit.advice:
                grids = [None if a.source == "unidentified" else a.value * a.sd for a in fit.alphas]
                options = surfaces.Options(target=context.headline, signs=self._plan.signs)
                profile = surfaces.sensitivity(self._study, context, grids, options)
                extras |= unidentified_figures(profile)
            elif fit.params:
                extras["complier_x"] = self._complier_covariates(
                    fit.params.names, fit.params.values
                )
        return CACEResults(self, replace(fit, extras=fit.extras | extras))

    def _complier_covariates(self, names: tuple[str, ...], values: Array) -> dict[str, float]:
        """The compliers' means of the outcome's terms, under the fitted shares."""
        params = dict(zip(names, values.tolist(), strict=True))
        share = prediction.Predictor(self._study, self._plan, params, None).log_prior()[:, -1]
        mass, x = self._study.weights * np.exp(share), self._study.designs["formula"]
        return dict(zip(x.names, (mass @ x.values / mass.sum()).tolist(), strict=True))

    def predict(self, params: Any, exog: Any = None, *, which: str = "mean") -> Any:
        """
        Predict from given parameters; see `CACEResults.predict`.

        Parameters
        ----------
        params : array_like
        exog : DataFrame, optional
            New rows; by default the model's own.
        which : str
        """
        return prediction.predict(self._study, self._plan, self._named(params), exog, which)

    @recorded
    def sensitivity(
        self,
        alpha0: Any = None,
        alpha1: Any = None,
        *,
        scale: Literal["sd", "raw"] = "sd",
        target: str = "CACE",
        estimator: Literal["robust", "ml"] = "robust",
        transform: Callable[[Array], Any] | None = None,
        direct_effect: float = 0.0,
        level: float = 0.95,
    ) -> Sensitivity:
        """
        Recompute an effect and its interval over a grid of fixed alphas; no fit is needed.

        Parameters
        ----------
        alpha0, alpha1 : float or array_like, optional
            The grid for each arm; by default steps of 0.1 from -1 to 1 per SD, or the half of
            those that ``alpha_sign`` allows. Together they may make up to 100,000 pairs.
        scale : {"sd", "raw"}
            Whether the grids are per residual SD of the outcome or per unit of it.
        target : str
            "CACE", "ITT", "complier0", "complier1", a coefficient of CACE(x) such as "CACE.S",
            or a parameter such as "complier1.S".
        estimator : {"robust", "ml"}
        transform : callable, optional
            Let response depend on this function of the outcome, such as ``np.log1p``.
        direct_effect : float
            An effect of assignment on the outcome, other than through treatment, to subtract.
        level : float
            The intervals' coverage.

        Returns
        -------
        Sensitivity

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(rng=0)
        >>> model = smcace.nonignorable_cace("y ~ x1 + x2", trial, assignment="z", treatment="d")
        >>> model.sensitivity(0, [0, 0.5, 1]).frame[["alpha0", "alpha1"]].shape
        (3, 2)
        """
        options = surfaces.Options(scale, target, estimator, transform, direct_effect, level)
        options = replace(options, signs=self._plan.signs)
        return surfaces.sensitivity(self._study, self._context, (alpha0, alpha1), options)

    def compare(
        self, *, delta: Any = None, outcome_range: Any = None, level: float = 0.95
    ) -> Comparison:
        """
        Estimate the effect under each rival assumption about the missing outcomes.

        Parameters
        ----------
        delta : float, pair or list of pairs, optional
            For the pattern-mixture rows: how far the nonrespondents' mean lies above its value
            under missing at random, in outcome units. By default a quarter of the residual SD,
            against the treatment and in its favour. For a binary outcome it is a difference in
            risk, and each shifted risk is cut to [0, 1].
        outcome_range : (float, float), optional
            Where a missing outcome may lie, for the bounds. By default the observed range.
        level : float
            The intervals' coverage.

        Returns
        -------
        Comparison
        """
        with one_thread():
            return rivals.compare(self._study, self._context, delta, outcome_range, level)

    def diagnostics(self) -> Diagnostics:
        """
        Check the design, the response model and the likelihood at the default fit's alphas.

        Returns
        -------
        Diagnostics
        """
        return self.fit(cov_type="sandwich").diagnostics()

    def profile_likelihood(self, *, level: float = 0.95) -> ProfileLikelihood:
        """
        Profile the likelihood in each free alpha.

        Parameters
        ----------
        level : float
            The coverage of the likelihood-ratio intervals.

        Returns
        -------
        ProfileLikelihood
            With every mode and, without weights or clusters, the intervals.
        """
        context = self._context
        context.require_strata("ml")
        alphas = [candidate.alpha() for candidate in context.candidates]
        return profile_likelihood(
            self._problem, alphas, context.ranges, self._study.is_simple, level
        )


def _roles(selection: Any, *others: Any) -> dict[str, Any]:
    both = selection if isinstance(selection, tuple) else (selection, selection)
    if len(both) != 2:
        raise ValueError("selection must be one value, or a tuple of two (for D=0, for D=1).")
    roles = "selection0", "selection1", "shadow", "controls", "compliance", "propensity", "augment"
    return dict(zip(roles, (*both, *others), strict=True))


nonignorable_cace = NonignorableCACE.from_formula
