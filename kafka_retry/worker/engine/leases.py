"""The leases that are open in this worker's partitions. A lease's first result is its only one."""

from collections.abc import Callable

from kafka_retry.core.event import Event
from kafka_retry.core.leases import Token, result_for, silence
from kafka_retry.wire.codec import encode
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.outbound import Outbound

_EXPIRY_INTERVAL = 0.25


class Leases:
    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._open: dict[Token, Job] = {}
        self._expire_at = 0.0

    def open(self, job: Job, skew: float) -> None:
        """It stays unsettled until its result comes."""
        lease = job.event
        token = Token(
            lease["task_id"], lease["generation"], lease["attempt"] + 1, job.partition.number
        )
        if self._open.setdefault(token, job) is not job:
            self._outbound.settle(job)
        # From the broker's clock, so that the caller's need not be right.
        job.wake_at = job.appended_at - skew + lease["lease_until"] - lease["at"]

    def close(self, job: Job, result: Event) -> Job | None:
        """The lease that a result ends. A late, repeated or unknown result ends none."""
        token = Token(
            result["task_id"], result["generation"], result["attempt"], job.partition.number
        )
        if lease := self._open.pop(token, None):
            lease.settles_too = job  # if it settled first, a crash would leave the lease open
        else:
            self._outbound.settle(job)
        return lease

    def expire(self, now: float) -> None:
        """A missed deadline is written as a result, so that a real one, still unread, wins."""
        if not self._open or now < self._expire_at:
            return
        self._expire_at = now + _EXPIRY_INTERVAL
        for token, job in self._open.items():
            if job.wake_at <= now and job.partition.caught_up and not job.expired:
                job.expired = True
                result = result_for(token, silence(job.event, new_id()), now)
                write = Write(job.partition.topic, encode(result), partition=token.partition)
                self._outbound.send_beside(job, write)

    def next_expiry(self) -> float:
        soonest = min((job.wake_at for job in self._open.values()), default=float("inf"))
        return max(soonest, self._expire_at) if self._open else soonest

    def any_due(self, by: float) -> bool:
        return any(job.wake_at <= by for job in self._open.values())

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        return [self._open.pop(token) for token, job in list(self._open.items()) if unwanted(job)]
