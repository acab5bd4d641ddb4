"""Vocabularies and word vectors."""

from mxops.gluon_compat.contrib.text import embedding, utils, vocab

__all__ = ["embedding", "utils", "vocab"]
