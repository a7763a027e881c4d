"""The one table of the features that do not go together."""

from smcace.missing.specification import Specification

_CLASS, _SHADOW = 'response_by="class"', "assignment as a shadow variable"
_LOGIT, _LEAVE_OUT = 'Use odds="logit".', "Leave response_by out."
_BY_ARM = "Response then goes by assignment, so leave response_by out."
_FEW_LEVELS = "If the levels are few, enter the factor as a control, with C()."
_CONFLICTS = {
    ("augment", "kernel odds"): "These leave no baseline to get wrong, so use one or the other.",
    (_CLASS, "kernel odds"): 'It shares slopes, so it needs odds="logit".',
    ("absorb", "kernel odds"): _LOGIT,
    ("absorb", _CLASS): _FEW_LEVELS,
    ("absorb", _SHADOW): _FEW_LEVELS,
    ("a missing treatment", "kernel odds"): _LOGIT,
    ("a missing treatment", _SHADOW): "Use another shadow variable.",
    ("a missing treatment", 'response_by="cell"'): _BY_ARM,
    ("a missing treatment", 'response_by="treatment"'): _BY_ARM,
    ("a missing treatment", _CLASS): _BY_ARM,
    ("a missing treatment", "follow_up"): "Estimate the effect of assignment instead.",
    ("history", "kernel odds"): _LOGIT,
    ("history", _CLASS): _LEAVE_OUT,
    ("history", _SHADOW): "Use another shadow variable.",
    ("follow_up", "kernel odds"): _LOGIT,
    ("follow_up", _CLASS): _LEAVE_OUT,
    ("follow_up", "response_instrument"): "The instrument decided who needed pursuit, so it is "
    "related to the outcomes of those who were pursued. Use the follow-up alone.",
    ("response_instrument", _CLASS): _LEAVE_OUT,
}
_BESIDE_ABSORB_AND_HISTORY = {
    "a missing treatment": f"{_FEW_LEVELS} Otherwise estimate the effect of assignment.",
    "follow_up": "Leave history out: the pursued stand in for the others without it.",
}


def check_together(spec: Specification, has_kernel: bool = False) -> None:
    """Refuse a pair of features that is not supported, and say what to use."""
    flags = {
        "augment": spec.has("augment"),
        "kernel odds": has_kernel,
        _SHADOW: spec.cell_is_shadow,
    }
    used = {*spec.extensions, f'response_by="{spec.response_by}"', *filter(flags.get, flags)}
    for (one, other), remedy in _CONFLICTS.items():
        if one in used and other in used:
            raise ValueError(f"A model with {one} does not take {other}. {remedy}")
    for other, remedy in _BESIDE_ABSORB_AND_HISTORY.items():
        if used >= {"absorb", "history", other}:
            raise ValueError(f"A model with absorb and history does not take {other}. {remedy}")
