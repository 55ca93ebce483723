"""Loggers, and the options that send camshaft's messages to one."""

from __future__ import annotations

import sys
import time

from .. import _native
from .._wording import for_tensorrt
from ._enums import Severity
from ._types import Scoped

_SEVERITIES = (Severity.ERROR, Severity.WARNING, Severity.INFO, Severity.VERBOSE)


class ILogger(Scoped):
    INTERNAL_ERROR = Severity.INTERNAL_ERROR
    ERROR = Severity.ERROR
    WARNING = Severity.WARNING
    INFO = Severity.INFO
    VERBOSE = Severity.VERBOSE

    def log(self, severity: _Severity, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger must define log(severity, msg)")

    Severity = Severity


_Severity = Severity


class Logger(ILogger):
    def __init__(self, min_severity: _Severity = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: _Severity, msg: str) -> None:
        if severity <= self.min_severity:
            stream = sys.stderr if severity <= Severity.WARNING else sys.stdout
            print(f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT] [{'FEWIV'[severity]}] {msg}", file=stream, flush=True)


def tell(logger: ILogger, severity: _Severity, message: object) -> None:
    logger.log(severity, for_tensorrt(message))


def log_to(options: _native.Options, logger: ILogger) -> None:
    _native.options_set_log(options, lambda severity, message: tell(logger, _SEVERITIES[severity], message))


def options_for(logger: ILogger) -> _native.Options:
    options = _native.options_create()
    log_to(options, logger)
    return options
