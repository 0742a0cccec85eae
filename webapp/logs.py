import logging

from rlcore.system.secrets import redact


class RedactingFormatter(logging.Formatter):
    """A library's error may quote the address that it could not reach, password and all."""

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))
