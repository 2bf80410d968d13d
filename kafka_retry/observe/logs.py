"""The package's logger."""

import logging
import time

log = logging.getLogger("kafka_retry")


class Throttled:
    """Logs each kind of trouble once in a while, however often it happens."""

    def __init__(self, interval: float = 10.0) -> None:
        self._interval = interval
        self._quiet_until: dict[str, float] = {}

    def warning(self, message: str, *args: object) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(message, now):
            self._quiet_until[message] = now + self._interval
            log.warning(message, *args)


def log_to_stderr(level: str) -> None:
    """For the commands. It leaves alone any logging that the user's module has set up."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    log.setLevel(level.upper())
