"""Logs as one JSON object per line, on standard error."""

import logging
from datetime import UTC, datetime

import orjson

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _BUILT_IN},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=str).decode()


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    # Libraries stay at warning: at debug they print requests, credentials included.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("syncer", "extender", "rebalancer", "hostfit"):
        logging.getLogger(package).setLevel(level.upper())
