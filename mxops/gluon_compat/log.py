"""Loggers that write in glog's style."""

import logging
import os
import warnings
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "NOTSET", "WARNING", "getLogger", "get_logger"]

_LETTERS = {DEBUG: "D", INFO: "I", WARNING: "W", ERROR: "E", CRITICAL: "C"}
_RED, _GREEN, _BLUE = 31, 32, 34
_prepared: set[str] = set()


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        colour = _RED if record.levelno >= WARNING else _GREEN if record.levelno >= INFO else _BLUE
        when = _LETTERS.get(record.levelno, "U") + self.formatTime(record, "%m%d %H:%M:%S")
        where = f"{record.process} {record.pathname}:{record.funcName}:{record.lineno}"
        return f"\x1b[{colour}m{when} {where}]\x1b[0m {super().format(record)}"


def get_logger(
    name: str | None = None,
    filename: str | os.PathLike | None = None,
    filemode: str | None = None,
    level: int = WARNING,
) -> logging.Logger:
    """Only the first call for a name sets the logger up. Without a name, it is the root logger as it is."""
    logger = logging.getLogger(name)
    if name is not None and name not in _prepared:
        if filename:
            logger.addHandler(logging.FileHandler(filename, filemode or "a"))
        else:
            logger.addHandler(handler := logging.StreamHandler())
            handler.setFormatter(_Formatter())
        logger.setLevel(level)
        _prepared.add(name)
    return logger


def getLogger(
    name: str | None = None,
    filename: str | os.PathLike | None = None,
    filemode: str | None = None,
    level: int = WARNING,
) -> logging.Logger:
    warnings.warn("log.getLogger is now log.get_logger", DeprecationWarning, stacklevel=2)
    return get_logger(name, filename, filemode, level)
