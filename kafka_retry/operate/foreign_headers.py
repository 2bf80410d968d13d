"""What other frameworks say of a dead letter, in its headers. Any header may be absent."""

from collections.abc import Sequence

_SPRING = "kafka_dlt-", "kafka_"  # from its recoverer, and from @RetryableTopic
_CONNECT, _STREAMS, _SHARE = "__connect.errors.", "__streams.errors.", "__dlq.errors."
_IN_TEXT = _CONNECT, _STREAMS, _SHARE
_THEIRS = (
    *("kafka_dlt-", "kafka_original-", "kafka_exception-", "kafka_key-exception-", "retry_topic-"),
    *_IN_TEXT,
)

HeaderList = Sequence[tuple[str, bytes | None]]


class ForeignHeaders:
    """One that died more than once has the first original, and the last error."""

    def __init__(self, headers: HeaderList) -> None:
        self._first, self._last = dict(reversed(headers)), dict(headers)
        self.of_the_original = [header for header in headers if not header[0].startswith(_THEIRS)]
        self.topic = _text(self._first, *_spring("original-topic"), *_each("topic"))
        self.is_from_a_share_group = f"{_SHARE}topic" in self._first
        # `exception-fqcn` is usually only Spring's own wrapper.
        kinds = _spring("exception-cause-fqcn", "key-exception-fqcn", "exception-fqcn")
        self.error_type = self._of_error(*kinds, *_each("exception.class.name", "exception"))
        self.error_message = self._about("message")
        self.traceback = self._about("stacktrace")

    @property
    def reason(self) -> str:
        if self._of_error(*_spring("key-exception-fqcn")):
            return "its key could not be read"
        names = f"{_CONNECT}connector.name", f"{_CONNECT}stage", f"{_SHARE}group"
        return " ".join(filter(None, map(self._of_error, names)))

    @property
    def attempts(self) -> int:
        springs = int.from_bytes(self._last.get("retry_topic-attempts") or b"") - 1
        return max(springs, _number(self._of_error(f"{_SHARE}delivery.count")), 1)

    @property
    def partition(self) -> int:
        for name in _spring("original-partition"):
            if len(number := self._first.get(name) or b"") == 4:
                return int.from_bytes(number, signed=True)
        return _number(_text(self._first, *_each("partition")))

    @property
    def offset(self) -> int:
        return _number(_text(self._first, *_each("offset")))

    def _about(self, part: str) -> str:
        springs = _spring(f"key-exception-{part}", f"exception-{part}")
        return self._of_error(*springs, *_each(f"exception.{part}", part))

    def _of_error(self, *names: str) -> str:
        return _text(self._last, *names)


def _spring(*names: str) -> list[str]:
    return [prefix + name for name in names for prefix in _SPRING]


def _each(*names: str) -> list[str]:
    return [prefix + name for name in names for prefix in _IN_TEXT]


def _text(headers: dict[str, bytes | None], *names: str) -> str:
    return next(filter(None, map(headers.get, names)), b"").decode(errors="replace")


def _number(digits: str) -> int:
    return int(digits) if digits.isdecimal() and len(digits) < 19 else -1
