"""Word vectors, from files that are already on this machine."""

import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat import registry
from mxops.gluon_compat._formats.word_vectors import Source, read_word_vectors
from mxops.gluon_compat.contrib.text import _published
from mxops.gluon_compat.contrib.text.vocab import Vocabulary
from mxops.gluon_compat.ndarray import NDArray

__all__ = [
    "CompositeEmbedding",
    "CustomEmbedding",
    "FastText",
    "GloVe",
    "create",
    "get_pretrained_file_names",
    "register",
]

_ROOT = os.path.join(os.environ.get("MXNET_HOME", os.path.join("~", ".mxnet")), "embeddings")
_MakeVector = Callable[..., NDArray]


class _TokenEmbedding(Vocabulary):
    """A vocabulary with a vector for each token. Subclasses of users call the private methods, too."""

    pretrained_file_name_sha1: Mapping[str, str | None] = {}
    _archives: Mapping[str, str] = {}
    _idx_to_vec: NDArray
    _vec_len: int

    @property
    def vec_len(self) -> int:
        return self._vec_len

    @property
    def idx_to_vec(self) -> NDArray:
        return self._idx_to_vec

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> NDArray:
        """A vector for a token, or a matrix for a list. `lower_case_backup` tries unknown ones again."""
        wanted = tokens if isinstance(tokens, list) else [tokens]
        if lower_case_backup:
            wanted = [token if token in self._token_to_idx else token.lower() for token in wanted]
        vectors = nd.take(self._idx_to_vec, self._index_array(wanted))
        return vectors if isinstance(tokens, list) else vectors[0]

    def update_token_vectors(self, tokens: Any, new_vectors: NDArray) -> None:
        tokens = tokens if isinstance(tokens, list) else [tokens]
        shape = (len(tokens), self._vec_len)
        given = new_vectors.shape if isinstance(new_vectors, NDArray) else type(new_vectors).__name__
        if given not in (shape, shape[1:] if len(tokens) == 1 else shape):
            raise AssertionError(f"expected an NDArray of shape {shape} as new_vectors, got {given}")
        if unknown := [token for token in tokens if token not in self._token_to_idx]:
            raise ValueError(
                f"{unknown[0]!r} has no vector; for that of unknown tokens, pass {self.unknown_token!r}"
            )
        self._idx_to_vec[self._index_array(tokens)] = new_vectors.reshape(shape)

    def _index_array(self, tokens: list) -> NDArray:
        return nd.array(self.to_indices(tokens), self._idx_to_vec.context, np.int64)

    @classmethod
    def _check_pretrained_file_names(cls, pretrained_file_name: str) -> None:
        if pretrained_file_name not in cls.pretrained_file_name_sha1:
            known = ", ".join(cls.pretrained_file_name_sha1)
            raise KeyError(f"{cls.__name__} has no file {pretrained_file_name}; it has {known}")

    @classmethod
    def _get_pretrained_file(cls, embedding_root: str | os.PathLike, pretrained_file_name: str) -> Any:
        folder = Path(embedding_root, cls.__name__.lower()).expanduser()
        path = folder / pretrained_file_name
        if path.is_file():
            return str(path)
        archive = folder / cls._archives.get(pretrained_file_name, f"{path.stem}.zip")
        if zipfile.is_zipfile(archive) and (member := zipfile.Path(archive, pretrained_file_name)).exists():
            return member
        raise FileNotFoundError(f"{path} not found; put it or {archive.name} there, as nothing is downloaded")

    def _load_embedding(
        self,
        pretrained_file_path: Any,
        elem_delim: str,
        init_unknown_vec: _MakeVector,
        encoding: str = "utf8",
    ) -> None:
        """Adds the file's tokens. Those that it lacks get the vector of the unknown token."""
        path: Source = pretrained_file_path
        if not isinstance(path, zipfile.Path):
            path = Path(path).expanduser()
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        tokens, vectors = read_word_vectors(path, elem_delim, encoding)
        self._vec_len = vectors.shape[1]
        self._set_tokens(dict.fromkeys([*self._idx_to_token, *tokens]))
        rows = np.array(self.to_indices(tokens))
        table = np.empty((len(self), self._vec_len), np.float32)
        table[rows] = vectors
        del vectors
        if rows.min() > 0:
            table[0] = init_unknown_vec(shape=self._vec_len).asnumpy()
        table[np.bincount(rows, minlength=len(self)) == 0] = table[0]
        self._idx_to_vec = nd.array(table)

    def _adopt(self, vocabulary: Vocabulary, sources: Sequence["_TokenEmbedding"]) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise AssertionError(f"expected a Vocabulary, got {type(vocabulary).__name__}")
        # Each source has its own name for the unknown token.
        parts = [
            source.get_vecs_by_tokens([source.unknown_token, *vocabulary.idx_to_token[1:]])
            for source in sources
        ]
        self._idx_to_vec = nd.concat(*parts, dim=1)
        self._vec_len = self._idx_to_vec.shape[1]
        self._set_tokens(vocabulary.idx_to_token)
        self._unknown_token, reserved = vocabulary.unknown_token, vocabulary.reserved_tokens
        self._reserved_tokens = None if reserved is None else list(reserved)

    def _build_embedding_for_vocabulary(self, vocabulary: Vocabulary | None) -> None:
        if vocabulary is not None:
            self._adopt(vocabulary, [self])

    def _load_published(
        self, name: str, root: str | os.PathLike, init_unknown_vec: _MakeVector, vocabulary: Vocabulary | None
    ) -> None:
        self._check_pretrained_file_names(name)
        self._load_embedding(self._get_pretrained_file(root, name), " ", init_unknown_vec)
        self._build_embedding_for_vocabulary(vocabulary)


def register(embedding_cls: Any) -> Any:
    """Makes a class known to `create`, under its lower-case name."""
    return registry.get_register_func(_TokenEmbedding, "token embedding")(embedding_cls)


def create(embedding_name: str, **kwargs: Any) -> Any:
    return registry.get_create_func(_TokenEmbedding, "token embedding")(embedding_name, **kwargs)


def get_pretrained_file_names(embedding_name: str | None = None) -> Any:
    """A list for one embedding, or else a dict of those."""
    classes: dict[str, Any] = registry.get_registry(_TokenEmbedding)
    names = {name: list(cls.pretrained_file_name_sha1) for name, cls in classes.items()}
    if embedding_name is not None and embedding_name not in names:
        raise KeyError(f"expected one of the embeddings {list(names)}, got {embedding_name!r}")
    return names if embedding_name is None else names[embedding_name]


@register
class GloVe(_TokenEmbedding):
    """Reads the file, or the zip archive that it comes in, from `embedding_root`/glove."""

    pretrained_file_name_sha1 = dict.fromkeys(_published.GLOVE)
    _archives = _published.GLOVE

    def __init__(
        self,
        pretrained_file_name: str = "glove.840B.300d.txt",
        embedding_root: str | os.PathLike = _ROOT,
        init_unknown_vec: _MakeVector = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load_published(pretrained_file_name, embedding_root, init_unknown_vec, vocabulary)


@register
class FastText(_TokenEmbedding):
    """Reads the file, or the zip archive that it comes in, from `embedding_root`/fasttext."""

    pretrained_file_name_sha1 = dict.fromkeys(_published.FAST_TEXT)

    def __init__(
        self,
        pretrained_file_name: str = "wiki.simple.vec",
        embedding_root: str | os.PathLike = _ROOT,
        init_unknown_vec: _MakeVector = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load_published(pretrained_file_name, embedding_root, init_unknown_vec, vocabulary)


class CustomEmbedding(_TokenEmbedding):
    """From a file with a token and its numbers on each line. With `vocabulary`, it has just those tokens."""

    def __init__(
        self,
        pretrained_file_path: str | os.PathLike,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: _MakeVector = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load_embedding(pretrained_file_path, elem_delim, init_unknown_vec, encoding)
        self._build_embedding_for_vocabulary(vocabulary)


class CompositeEmbedding(_TokenEmbedding):
    """For each token of `vocabulary`, its vectors from one or more embeddings, joined."""

    def __init__(self, vocabulary: Vocabulary, token_embeddings: Any) -> None:
        sources = token_embeddings if isinstance(token_embeddings, list) else [token_embeddings]
        if not sources or not all(isinstance(source, _TokenEmbedding) for source in sources):
            raise AssertionError("expected an embedding or a list of them as token_embeddings")
        self._adopt(vocabulary, sources)
