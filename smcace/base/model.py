"""A model as a checked sample and a specification, from which everything else is derived."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, Self, TypeVar

from smcace.inputs.sample import Sample
from smcace.report.alarms import warn_of
from smcace.report.cautions import dominant_cluster
from smcace.storage import Stored
from smcace.storage.records import sample_from, sample_record

Spec = TypeVar("Spec")


class Model(Stored, Generic[Spec]):
    """
    The base of every model. A subclass makes its specification, and records it for files.

    The specification is a frozen dataclass of the user's options and of names; it holds no rows.
    Scaled arrays and the like are cached properties, which start from ``require_data()``.
    """

    # These are the keys under which files hold a plain specification's fields, in their order.
    _OPTIONS: ClassVar[tuple[str, ...]]
    _SPECIFICATION: ClassVar[Any]
    # A level without respondents can borrow from the rest only if it has no coefficient to report.
    _FORMULA_MAY_BORROW: ClassVar[bool] = False
    # Results may put their cautions here, beside the outcome's name, for the table packages.
    _heading = ""
    _sample: Sample
    _spec: Spec
    data: Any

    def _specify(self, sample: Sample, *options: Any) -> Spec:
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        return {key: getattr(self._spec, key) for key in self._OPTIONS}

    @classmethod
    def _from_options(cls, options: dict[str, Any]) -> Spec:
        return cls._SPECIFICATION(*(options[key] for key in cls._OPTIONS))

    def _start(self, sample: Sample, *options: Any) -> None:
        """Finish a constructor, with a sample that has just been read."""
        if not self._FORMULA_MAY_BORROW:
            sample.require_respondents()
        warn_of(sample.findings)
        sample = replace(sample, findings=(*sample.findings, *dominant_cluster(sample)))
        self._setup(sample, self._specify(sample, *options))

    @classmethod
    def _started(cls, sample: Sample, *options: Any, **keywords: Any) -> Self:
        model = cls.__new__(cls)
        model._start(sample, *options, **keywords)
        return model

    def _setup(self, sample: Sample, spec: Spec) -> None:
        self._sample, self._spec = sample, spec
        self.nobs, self.formula = sample.nobs, sample.formula
        self.data = SimpleNamespace(ynames=sample.outcome, xnames=[], param_names=[])

    @classmethod
    def _of(cls, sample: Sample, spec: Spec) -> Self:
        model = cls.__new__(cls)
        model._setup(sample, spec)
        return model

    def _record(self) -> dict[str, Any]:
        return {"sample": sample_record(self._sample), "options": self._options()}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Self:
        return cls._of(sample_from(record["sample"]), cls._from_options(record["options"]))

    def _for_covariance(self, cov_type: str | None) -> Self:
        """Return the model whose errors allow for leverage, as all but "HC0" do, or do not."""
        sampling, is_corrected = self._sample.sampling, cov_type != "HC0"
        if sampling.is_corrected == is_corrected:
            return self
        sampling = replace(sampling, is_corrected=is_corrected)
        return self._of(replace(self._sample, sampling=sampling), self._spec)

    def _without_data(self) -> Self:
        return self._of(self._sample.without_data(), self._spec)._labelled(self.exog_names)

    def _labelled(self, names: list[str]) -> Self:
        """Return a model whose parameter names are a fit's, as statsmodels' tables expect."""
        if names == self.exog_names:
            return self
        twin = self._twin()
        twin.data = SimpleNamespace(
            ynames=self._sample.outcome, xnames=[*names], param_names=[*names]
        )
        return twin

    @property
    def endog_names(self) -> str:
        """The outcome's name."""
        return self._heading or self._sample.outcome

    @property
    def exog_names(self) -> list[str]:
        """The names of the free parameters."""
        return list(self.data.xnames)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula or self.endog_names}, {self.nobs:,} rows>"
