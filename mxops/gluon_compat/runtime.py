"""Which of MXNet's build options hold here."""

from typing import NamedTuple

import torch

from mxops._loader import native
from mxops.gluon_compat._core.unstable import HAS_LAPACK

__all__ = ["Feature", "Features", "feature_list"]

_ABSENT = """
    BLAS_APPLE BLAS_ATLAS BLAS_OPEN CAFFE CPU_SSE4A CUDA_RTC CXX14 DEBUG JEMALLOC OPENCV PROFILER
    SIGNAL_HANDLER TENSORRT TVM_OP
"""


class Feature(NamedTuple):
    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    distributed, has_avx2 = torch.distributed.is_available(), "avx2" in native.supported_isas()
    features = {
        "CUDA": torch.backends.cuda.is_built(),
        "CUDNN": torch.backends.cudnn.is_available(),
        "NCCL": distributed and torch.distributed.is_nccl_available(),
        "OPENMP": torch.backends.openmp.is_available(),
        "BLAS_MKL": torch.backends.mkl.is_available(),
        "LAPACK": HAS_LAPACK,
        "MKLDNN": torch.backends.mkldnn.is_available(),
        "DIST_KVSTORE": distributed,
        "INT64_TENSOR_SIZE": True,
    }
    vectors = [
        "SSE",
        "F16C",
        *(f"CPU_{name}" for name in ("SSE", "SSE2", "SSE3", "SSE4_1", "SSE4_2", "AVX", "AVX2")),
    ]
    features |= dict.fromkeys(vectors, has_avx2) | dict.fromkeys(_ABSENT.split(), False)
    return [Feature(name, bool(enabled)) for name, enabled in features.items()]


class Features(dict[str, Feature]):
    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def __repr__(self) -> str:
        return str(list(self.values()))

    def is_enabled(self, feature_name: str) -> bool:
        if feature_name.upper() not in self:
            raise RuntimeError(f"expected one of the features {list(self)}, got '{feature_name}'")
        return self[feature_name.upper()].enabled
