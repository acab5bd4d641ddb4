"""Image classifiers, laid out so that the weights which MXNet saved for them load."""

import re
from typing import Any

from mxops.gluon_compat.gluon.block import HybridBlock
from mxops.gluon_compat.gluon.model_zoo.vision import densenet, inception, mobilenet, resnet, squeezenet, vgg
from mxops.gluon_compat.gluon.model_zoo.vision.alexnet import AlexNet, alexnet
from mxops.gluon_compat.gluon.model_zoo.vision.densenet import *  # noqa: F403
from mxops.gluon_compat.gluon.model_zoo.vision.inception import *  # noqa: F403
from mxops.gluon_compat.gluon.model_zoo.vision.mobilenet import *  # noqa: F403
from mxops.gluon_compat.gluon.model_zoo.vision.resnet import *  # noqa: F403
from mxops.gluon_compat.gluon.model_zoo.vision.squeezenet import *  # noqa: F403
from mxops.gluon_compat.gluon.model_zoo.vision.vgg import *  # noqa: F403

__all__ = ["AlexNet", "alexnet", "get_model"]
__all__ += densenet.__all__
__all__ += inception.__all__
__all__ += mobilenet.__all__
__all__ += resnet.__all__
__all__ += squeezenet.__all__
__all__ += vgg.__all__


def _model_name(function_name: str) -> str:
    """mobilenet_v2_0_5 builds mobilenetv2_0.5."""
    return re.sub(r"(\d)_(\d+)$", r"\1.\2", re.sub(r"(?<!\d)_v", "v", function_name))


_MODELS = {
    _model_name(name): globals()[name] for name in __all__ if name.islower() and not name.startswith("get_")
}


def get_model(name: str, **kwargs: Any) -> HybridBlock:
    """Takes `pretrained`, `ctx`, `root`, and the arguments of the model's class, such as `classes`."""
    if name.lower() not in _MODELS:
        raise ValueError(f"there is no model called {name}; choose from {', '.join(sorted(_MODELS))}")
    return _MODELS[name.lower()](**kwargs)
