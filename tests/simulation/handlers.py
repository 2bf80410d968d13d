"""Handlers with random combinations of options, whose bodies follow each task's plan."""

from datetime import UTC, datetime
from enum import Enum
from math import inf

from greenlet import getcurrent
from pydantic import SecretStr

from kafka_retry import Attempt, GiveUp, Provided, RetryAfter
from tests.simulation.model import DELAYS, RETRY_AFTER, Run

Plan = Enum("Plan", {"A": "a", "B": "b", "C": "c"})
KEYS = 3
# Each kind of key: its hint, its values, and the same as another language would send them.
KINDS = {
    "number": (int, [1, 2, 3], ["1", 2, 3.0]),
    "enum": (Plan, list(Plan), ["a", "b", "c"]),
    "time": (
        datetime,
        [datetime(2027, 1, day, tzinfo=UTC) for day in (1, 2, 3)],
        ["2027-01-01T00:00:00Z", "2027-01-02T00:00:00+00:00", "2027-01-03T01:00:00+01:00"],
    ),
    "long": (str, *[["x" * 300 + end for end in "abc"]] * 2),
    "spaces": (str, *[["a", "a ", "a\0"]] * 2),
    "secret": (SecretStr, [SecretStr(f"card-{n}") for n in "abc"], [f"card-{n}" for n in "abc"]),
}


class Handler:
    def __init__(self, world, name):
        self.world, self.name, self.old_name = world, name, f"old-{name}"
        random = world.random
        self.kind = random.choice(list(KINDS))
        self.hint, self.keys, self.sent_keys = KINDS[self.kind]
        self.timeout, self.deadline = random.choice([2, 60, 60]), random.choice([8, 40])
        self.window = self.timeout
        self.down_until = 0.0  # the service that it calls
        maybe = {
            "concurrency": random.choice([1, 3]),
            "rate": random.choice(["2/s", "20/s"]),
            "breaker": True,
            "lane": "lane",
            "deadline": f"{self.deadline}s",
            "retry_if": lambda result: result == "refused",
            "suppress": True,
            "unique": True,
        }
        self.options = {name: value for name, value in maybe.items() if random.random() < 0.4}
        self.options |= random.choice(
            [{}, {}, {"write_ahead": True}, {"late_result": "20s"}, {"local_rule": "100ms"}]
        )
        if "late_result" in self.options:
            self.options.pop("unique", None)
            self.window = 20
        self.is_leased = bool({"write_ahead", "late_result"} & self.options.keys())
        self._has_repeat = random.random() < 0.3

    def __repr__(self):
        return f"{self.name} {self.kind} timeout={self.timeout} {list(self.options)}"

    def declare(self, app, renamed):
        def body(n: int, key, lane: str, attempt: Attempt = Provided()):
            return self._run(n, key, attempt)

        body.__annotations__["key"] = self.hint
        options = self.options | ({"retry_with": body} if self._has_repeat else {})
        return app.retry(
            self.name if renamed else self.old_name,
            aliases=[self.old_name] * renamed,
            on=ConnectionError,
            key=(lambda n, key, lane: key) if self._has_repeat else "key",
            rule=",".join(f"{delay}s" for delay in DELAYS),
            timeout=f"{self.timeout}s",
            **options,
        )(body)

    def _run(self, n, key, attempt):
        world, worker = self.world, getcurrent().host
        task, clock = world.model.tasks[n], world.scheduler
        task.id = attempt.task_id
        task.runs.append(run := Run(attempt.number, self.keys.index(key), not worker, clock.now))
        plan = task.plan * 99 if task.is_poison else task.plan
        seconds, result = plan[run.number - 1] if run.number <= len(plan) else (0.01, "ok")
        if result == "poison":
            run.result = result
            clock.sleep(seconds)
            worker.die_of_poison(seconds)
            clock.sleep(inf)
        if clock.now < self.down_until:
            seconds, result = 0.01, "fail"
        if attempt.token:
            clock.spawn(self._answer_later, run, attempt.token, seconds, result)
            return None
        clock.sleep(seconds)
        run.end, run.result = clock.now, result
        return act_out(result, self.options)

    def _answer_later(self, run, token, seconds, result):
        world = self.world
        world.scheduler.sleep(seconds)
        world.scheduler.wait_while(lambda: world.kafka_down)
        result = "fail" if result == "bug" else result
        world.partner.resolve(token, error_for(result))
        run.end, run.result = world.scheduler.now, result


def act_out(result, options):
    """Return or raise, as a handler with these options would for this result."""
    if result == "fail" and "retry_if" in options:
        return "refused"
    if error := error_for(result):
        raise error
    return None


def error_for(result):
    later = RetryAfter(f"{RETRY_AFTER}s")
    errors = {"fail": ConnectionError(), "later": later, "give up": GiveUp(), "bug": KeyError()}
    return errors.get(result)
