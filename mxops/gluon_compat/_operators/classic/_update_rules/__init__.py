"""The formula of each optimizer, for the update operators and the optimizer classes alike.

A rule takes a list of weights, a list of gradients and a list for each kind of state. It changes the weights
and the states in place, and leaves the gradients alone. Call it through `run`.
"""

from mxops.gluon_compat._operators.classic._update_rules._adaptive import (
    adadelta,
    adagrad,
    adam,
    adamax,
    adamw,
    ftml,
    ftrl,
    group_adagrad,
    lamb,
    lamb_direction,
    lamb_step,
    nadam,
    rmsprop,
)
from mxops.gluon_compat._operators.classic._update_rules._descent import (
    dcasgd,
    lars_ratio,
    nag,
    sgd,
    sgld,
    signum,
)
from mxops.gluon_compat._operators.classic._update_rules._steps import Rule, run

__all__ = [
    "Rule",
    "adadelta",
    "adagrad",
    "adam",
    "adamax",
    "adamw",
    "dcasgd",
    "ftml",
    "ftrl",
    "group_adagrad",
    "lamb",
    "lamb_direction",
    "lamb_step",
    "lars_ratio",
    "nadam",
    "nag",
    "rmsprop",
    "run",
    "sgd",
    "sgld",
    "signum",
]
