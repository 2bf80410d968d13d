"""The leases that are open in this worker's partitions. A lease's first result is its only one."""

from collections.abc import Callable

from kafka_retry.core.event import LEASE_IN_OUTBOX
from kafka_retry.core.leases import Token, result_for, silence
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import encode
from kafka_retry.wire.headers import FIRST_APPENDED_AT, read_time, write_time
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.outbound import Outbound

_EXPIRY_INTERVAL = 0.25
_EARLY_RESULT_WAITS = 3 * 86400.0
_EARLY_RESULT_MOVES = 600.0  # to the end of its partition, so that it holds back no trimming


class Leases:
    def __init__(self, settings: Settings, outbound: Outbound) -> None:
        self._keyring, self._outbound = settings.keyring, outbound
        self._open: dict[Token, Job] = {}
        self._early: dict[Token, Job] = {}  # results whose leases are still in an outbox
        self._expire_at = 0.0

    def open(self, job: Job, skew: float) -> Job | None:
        """It stays unsettled until its result comes. Returns that, if it has come already."""
        lease = job.event
        token = _token(job, lease["attempt"] + 1)
        if self._open.setdefault(token, job) is not job:
            self._outbound.settle(job)
        # From the broker's clock, so that the caller's need not be right.
        job.wake_at = job.appended_at - skew + lease["lease_until"] - lease["at"]
        return self._early.pop(token, None)

    def close(self, job: Job, now: float) -> Job | None:
        """The lease that a result ends. A late, repeated or unknown result ends none."""
        result = job.event
        if lease := self._open.pop(token := _token(job, result["attempt"]), None):
            lease.settles_too = job  # if it settled first, a crash would leave the lease open
        elif self._may_be_early(job, now) and token not in self._early:
            self._early[token] = job
        else:
            self._outbound.settle(job)
        return lease

    def expire(self, now: float) -> None:
        """A missed deadline is written as a result, so that a real one, still unread, wins."""
        if not (self._open or self._early) or now < self._expire_at:
            return
        self._expire_at = now + _EXPIRY_INTERVAL
        for token, job in self._open.items():
            if job.wake_at <= now and job.partition.caught_up and not job.expired:
                job.expired = True
                result = result_for(token, silence(job.event, new_id()), now)
                write = Write(
                    job.partition.topic, encode(result, self._keyring), partition=token.partition
                )
                self._outbound.announce(write)
        for token, job in list(self._early.items()):
            if now >= job.appended_at + _EARLY_RESULT_MOVES:
                del self._early[token]
                job.headers.setdefault(FIRST_APPENDED_AT, write_time(job.appended_at))
                moved = Write(job.partition.topic, job.value, None, job.headers, token.partition)
                self._outbound.send(job, (moved,))

    def next_expiry(self) -> float:
        soonest = min((job.wake_at for job in self._open.values()), default=float("inf"))
        return max(soonest, self._expire_at) if self._open else soonest

    def any_due(self, by: float) -> bool:
        return any(job.wake_at <= by for job in self._open.values())

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        return [
            jobs.pop(token)
            for jobs in (self._open, self._early)
            for token, job in list(jobs.items())
            if unwanted(job)
        ]

    def _may_be_early(self, result: Job, now: float) -> bool:
        since = read_time(result.headers, FIRST_APPENDED_AT) or result.appended_at
        return LEASE_IN_OUTBOX in result.event["extra"] and now < since + _EARLY_RESULT_WAITS


def _token(job: Job, attempt: int) -> Token:
    return Token(job.event["task_id"], job.event["generation"], attempt, job.partition.number)
