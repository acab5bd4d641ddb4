"""Splitting batches, clipping gradients, hooks, and fetching files."""

import hashlib
import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import torch

from mxops.gluon_compat import ndarray
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._formats.atomic import refuse_protected, replacing
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray._numpy_array import array as numpy_array

__all__ = ["check_sha1", "clip_global_norm", "download", "replace_file", "split_and_load", "split_data"]

_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"
_SECONDS_OF_SILENCE = 60  # after which a download counts as failed


def split_data(data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[NDArray]:
    """Consecutive parts, views along axis 0. Without `even_split`, the first ones may be longer by one."""
    length, longer = divmod(data.shape[batch_axis], num_slice)
    if longer and even_split:
        raise ValueError(
            f"axis {batch_axis} of the shape {data.shape} does not divide into {num_slice} equal slices; "
            "change the batch size or pass even_split=False"
        )
    bounds = [index * length + min(index, longer) for index in range(num_slice + 1)]
    return [_part(data, batch_axis, begin, end) for begin, end in itertools.pairwise(bounds)]


def _part(data: NDArray, axis: int, begin: int, end: int) -> Any:
    if axis == 0 and getattr(data, "stype", None) != "row_sparse":  # numpy's arrays too
        return data[begin:end]
    if getattr(data, "_is_numpy", False):
        return data[(slice(None),) * (axis % data.ndim) + (slice(begin, end),)]
    if begin == end:  # which slice_axis refuses
        return wrap(data.tostype("default")._tensor.narrow(axis, begin, 0).clone(), data.context)
    return ndarray.slice_axis(data, axis=axis, begin=begin, end=end)


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """A part of the batch on each context."""
    if not isinstance(data, NDArray):
        data = (numpy_array if modes.numpy_arrays else ndarray.array)(data, ctx=ctx_list[0])
    parts = [data] if len(ctx_list) == 1 else split_data(data, len(ctx_list), batch_axis, even_split)
    return [part.as_in_context(ctx) for part, ctx in zip(parts, ctx_list, strict=True)]


def clip_global_norm(arrays: Sequence[NDArray], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scales the arrays in place so that their joint 2-norm is at most `max_norm`.

    Returns the norm before that: a number, or without `check_isfinite` an array.
    """
    if len(arrays) == 0:
        raise AssertionError("clip_global_norm: expected at least one array")
    tensors = [(array if array.stype == "default" else cast(Any, array).data)._tensor for array in arrays]
    device = tensors[0].device
    wide = torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32
    flat = [tensor.reshape(-1).to(wide) for tensor in tensors]
    norm = torch.stack([values.dot(values).to(device) for values in flat]).sum(0, keepdim=True).sqrt()
    scale = (max_norm / (norm[0] + 1e-8)).clamp(max=1)
    if not (device.type == "cpu" and scale == 1):  # on a GPU, looking would wait for it
        for array, tensor in zip(arrays, tensors, strict=True):
            array._check_writable()
            if array.stype == "default":
                tensor.mul_(scale.to(tensor.device))
            else:
                array[:] = array * scale.item()
    total = wrap(norm, arrays[0].context)
    if not check_isfinite:
        return total.as_np_ndarray() if arrays[0]._is_numpy else total
    number = total.asscalar()
    if not math.isfinite(number):
        warnings.warn(f"the global norm is {number}, so the clipped values mean nothing", stacklevel=2)
    return number


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """An unknown size is 0, or -1 under numpy's shapes."""
    if shape is None:
        return False
    unknown = -1 if modes.numpy_shapes else 0
    if any(size < unknown for size in shape):
        raise AssertionError(f"expected sizes of at least {unknown}, got the shape {shape}")
    return unknown not in shape and (len(shape) > 0 or modes.numpy_shapes)


class HookHandle:
    """Removes a hook, on `detach()` or at the end of a `with` block."""

    def __init__(self) -> None:
        self._hooks: dict[Any, Callable[..., Any]] | None = None
        self._id: int | None = None

    def attach(self, hooks_dict: dict[Any, Callable[..., Any]], hook: Callable[..., Any]) -> None:
        if self._hooks is not None:
            raise AssertionError("this handle already belongs to a hook")
        self._hooks, self._id = hooks_dict, id(hook)
        hooks_dict[self._id] = hook

    def detach(self) -> None:
        if self._hooks is not None:
            self._hooks.pop(self._id, None)

    def __enter__(self) -> "HookHandle":
        return self

    def __exit__(self, *error: Any) -> None:
        self.detach()


def _indent(s_: str, numSpaces: int) -> str:
    """All lines but the first."""
    return s_.replace("\n", "\n" + " " * numSpaces)


def _brief_print_list(lst: Iterable[Any], limit: int = 7) -> str:
    quoted = [f"'{item}'" for item in lst]
    if len(quoted) > limit:
        quoted[limit // 2 : -limit // 2] = ["..."]
    return ", ".join(quoted)


def check_sha1(filename: str | os.PathLike[str], sha1_hash: str) -> bool:
    digest = hashlib.sha1(usedforsecurity=False)
    with open(filename, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest() == sha1_hash


def replace_file(src: str, dst: str) -> None:
    """Moves a file atomically. If that fails, both stay as they were."""
    refuse_protected(dst)
    os.replace(src, dst)


def _fetch(url: str, target: str, sha1_hash: str | None, verify_ssl: bool) -> None:
    """`target` appears whole and checked, or not at all."""
    import ssl  # these take a while to load, and few programs download
    import urllib.error
    import urllib.request

    context = ssl.create_default_context()
    if not verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with (
            urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE, context=context) as response,
            replacing(target) as file,
        ):
            digest = hashlib.sha1(usedforsecurity=False)
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                file.write(chunk)
            if response.length:
                raise RuntimeError(f"{url} broke off {response.length} bytes before its end")
            if sha1_hash and digest.hexdigest() != sha1_hash:
                raise UserWarning(f"what {url} sent does not have the SHA-1 hash {sha1_hash}")
    except urllib.error.HTTPError as error:
        error.close()
        raise RuntimeError(f"{url} answered {error.code} {error.reason}") from None


def download(
    url: str,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Returns the file's path. `path` may be a folder. A file that is there, with the right hash, is kept."""
    if retries < 0:
        raise AssertionError(f"expected retries of at least 0, got {retries}")
    target = "" if path is None else os.path.expanduser(path)
    if not target or os.path.isdir(target):
        if url.endswith("/"):
            raise AssertionError(f"{url} does not end in a file name, so give one as path")
        target = os.path.join(target, url.rpartition("/")[2])
    if not verify_ssl:
        warnings.warn(f"verify_ssl=False: anyone on the way can pose as {url}", stacklevel=2)
    if not overwrite and os.path.exists(target) and (not sha1_hash or check_sha1(target, sha1_hash)):
        return target
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(f"expected an http or https URL, got {url!r}")
    refuse_protected(target)
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    for retries_left in range(retries, -1, -1):
        print(f"Downloading {target} from {url}...")
        try:
            _fetch(url, target, sha1_hash, verify_ssl)
            break
        except Exception as error:
            if not retries_left:
                raise
            print(f"That failed with {error!r}. Attempts left: {retries_left}")
    return target


def _get_repo_url() -> str:
    return os.environ.get("MXNET_GLUON_REPO", _REPOSITORY).removesuffix("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"
