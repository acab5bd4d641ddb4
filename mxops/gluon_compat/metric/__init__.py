"""Running measures of how well predictions match labels."""

from mxops.gluon_compat import ndarray as ndarray  # GluonTS imports it from here
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.metric._base import (
    CompositeEvalMetric,
    CustomMetric,
    EvalMetric,
    alias,
    check_label_shapes,
    create,
    np,
    register,
)
from mxops.gluon_compat.metric._classification import (
    F1,
    MCC,
    PCC,
    Accuracy,
    TopKAccuracy,
    _BinaryClassificationMetrics,
)
from mxops.gluon_compat.metric._losses import (
    Caffe,
    CrossEntropy,
    Loss,
    NegativeLogLikelihood,
    Perplexity,
    Torch,
)
from mxops.gluon_compat.metric._regression import MAE, MSE, RMSE, PearsonCorrelation, _Moments

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "Caffe",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Loss",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "Torch",
    "alias",
    "check_label_shapes",
    "create",
    "np",
    "register",
]
_publish(__name__, _BinaryClassificationMetrics, _Moments)
