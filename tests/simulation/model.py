"""What must and must not happen. It knows what was asked for and what ran, and none of our code."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from math import inf

DELAYS = 0.3, 4.0, 17.4  # every handler's rule
RETRY_AFTER = 7.0
HEARD_WITHIN = 1.5  # by when every worker knows of an order that Kafka has
ON_TIME = 100.0  # a held task comes back within a minute
MOST_DEATHS = 5
FORGOTTEN_AFTER = 30.0


class Violation(AssertionError):
    pass


@dataclass
class Run:
    number: int
    key: int
    direct: bool
    start: float
    end: float = inf
    result: str = "unfinished"


@dataclass
class Task:
    n: int
    handler: object
    key: int
    plan: list  # the seconds and the result of each attempt; later ones succeed
    asked_at: float
    due_at: float
    stored_at: float = inf  # when its caller was told
    in_kafka_at: float = inf  # which is later if it went to the outbox
    id: str | None = None
    keys: set = field(default_factory=set)  # that it has had, or that a repair may have given it
    runs: list = field(default_factory=list)
    orders: list = field(default_factory=list)  # each a verb and a time

    @property
    def is_poison(self):
        return bool(self.plan) and self.plan[0][1] == "poison"

    def was_ordered(self, *verbs):
        return any(verb in verbs for verb, _ in self.orders)

    def __repr__(self):
        return f"task {self.n} of {self.handler}, {vars(self) | {'handler': None}}"


@dataclass
class Cancel:
    handler: object
    key: int | None
    task: Task | None
    asked_at: float
    confirmed_at: float = inf
    in_kafka_at: float = inf

    def concerns(self, task):
        if self.task:
            return self.task is task
        return self.handler is task.handler and self.key in task.keys


class Model:
    def __init__(self):
        self.tasks, self.cancels, self.pauses = [], [], []
        self.may_repeat = False  # a worker has crashed, or given up work that was under way
        self.crashes = self.deaths = 0  # the second are those by poison
        self.outages = self.bugs = 0
        self._in_a_row, self._struck_at = 0, 0.0
        self.kafka_outages = []  # each a start and an end
        self.calm_at = inf

    def check(self, rows, attempts):
        """`rows` has each task's status, reason and time; `attempts` the numbers on record."""
        told = [task for task in self.tasks if task.id and task.stored_at < inf]
        require(rows.keys() <= {task.id for task in self.tasks}, "one task", "an unknown id")
        for task in told:
            require(task.id in rows, "never lost", task)
            self._check_end(task, *rows[task.id], rows)
            self._check_starts(task)
            if not self.may_repeat:
                self._check_once(task, attempts.get(task.id, set()))
        self._check_unique(told)

    def poison_struck(self, copies, pauses, began, now):
        """Another crash can hide one of its deaths, each copy must be found, and a bug or a
        pause that holds the task makes the search start again. So does a long wait for its run."""
        self.deaths += 1
        self._in_a_row = 1 if began > self._struck_at + FORGOTTEN_AFTER else self._in_a_row + 1
        self._struck_at = now
        most = MOST_DEATHS * (copies + self.bugs + pauses) + self.crashes - self.deaths
        require(self._in_a_row <= most, "poison is found", self._in_a_row)

    def needs_a_prune(self):
        """Only that finds a dead letter which came from the outbox after its cancel."""
        return any(
            cancel.in_kafka_at < task.in_kafka_at
            for task in self.tasks
            for cancel in self._surely_cancelled(task)
        )

    def heard_by(self, time):
        """When every worker knows of an order that Kafka got at this time."""
        for start, end in self.kafka_outages:
            time = max(time, end) if start <= time + HEARD_WITHIN else time
        return time + HEARD_WITHIN

    def _check_end(self, task, status, reason, at, rows):
        options = task.handler.options
        results = [run.result for run in task.runs]
        if status == "succeeded":
            require("ok" in results, "never lost", "a success that never was", task)
        elif status == "cancelled":
            require(self._may_be_cancelled(task), "never lost", "nobody cancelled it", task)
        elif status == "discarded":
            require(task.was_ordered("discard"), "never lost", "nobody discarded it", task)
        elif status == "merged":
            require(self._was_stood_in_for(task, rows), "never swallowed", task)
        elif status == "dead":
            spent = max((run.number for run in task.runs), default=0)
            expired = "deadline" in reason and "deadline" in options
            # The detector cannot tell a task from other crashes that keep striking while it runs.
            blamed = "killed" in reason and self.crashes > 3 and results.count("unfinished") > 1
            cause = (
                blamed
                or expired
                or spent > len(DELAYS)
                or {"give up", "bug", "poison"} & {*results}
            )
            require(cause, "never lost", f"dead without cause: {reason}", task)
            require(not self._surely_cancelled(task), "cancelled everywhere", task)
            if expired and not task.was_ordered("replay", "repair"):
                deadline = max(task.due_at, task.stored_at) + task.handler.deadline
                latest = max(deadline, self.calm_at, *(r.end for r in task.runs if r.end < inf))
                require(at <= latest + ON_TIME, "dies on time", at - latest, task)
        else:
            require(False, "work goes on", status, task)

    def _check_starts(self, task):
        hurried = task.was_ordered("run now", "replay", "repair")
        for run in (run for run in task.runs if not run.direct):
            for cancel in self._surely_cancelled(task):
                require(run.start <= self.heard_by(cancel.in_kafka_at), "cancel stays", task)
            for handler, since, until in self.pauses:
                is_paused = handler is task.handler and self.heard_by(since) < run.start < until
                require(not is_paused, "pause holds", task)
            require(
                hurried or run.start >= self._due(task, run.number) - 0.002, "never early", task
            )

    def _due(self, task, number):
        before = [run for run in task.runs if run.number == number - 1]
        if not before or number - 2 >= len(DELAYS):
            return task.due_at
        if task.handler.is_leased or "local_rule" in task.handler.options or self.may_repeat:
            return min(run.start for run in before)
        delay = RETRY_AFTER if before[0].result == "later" else DELAYS[number - 2]
        if before[0].end - before[0].start >= task.handler.timeout and not before[0].direct:
            return before[0].start + task.handler.timeout
        return before[0].end + delay

    def _check_once(self, task, on_record):
        numbers = Counter(run.number for run in task.runs)
        require(max(numbers.values(), default=1) == 1, "acts once", task)
        if not (task.handler.is_leased and self._may_be_cancelled(task)):
            require(numbers.keys() <= on_record, "on record", on_record, task)
        for run in task.runs:
            in_time = run.end - run.start < task.handler.window - HEARD_WITHIN
            # A write-ahead call does not wait for its success to be stored.
            is_unheard = run.direct and "write_ahead" in task.handler.options and self.outages
            if run.result == "ok" and in_time and not (is_unheard or task.was_ordered("run now")):
                require(run.number == max(numbers), "a success is the end", task)

    def _check_unique(self, tasks):
        runs = [
            (task, run)
            for task in tasks
            if task.handler.options.get("unique")
            for run in task.runs
            if not run.direct and run.end - run.start < task.handler.timeout
        ]
        for (one, a), (other, b) in combinations(runs, 2):
            same = one is not other and one.handler is other.handler and a.key == b.key
            overlap = a.start < b.end and b.start < a.end
            require(not (same and overlap) or self.may_repeat, "one at a time", one, other)

    def _surely_cancelled(self, task):
        """The cancels that came after it was stored. A merge can make it stand for a later task."""
        return [
            cancel
            for cancel in self.cancels
            if cancel.concerns(task)
            and task.stored_at < cancel.asked_at
            and cancel.in_kafka_at < inf
            and not (cancel.key is not None and task.was_ordered("repair"))
            and not self._may_stand_for_a_later_one(task, cancel)
        ]

    def _may_stand_for_a_later_one(self, task, cancel):
        return cancel.in_kafka_at > cancel.confirmed_at and any(
            other.stored_at > cancel.asked_at and other.asked_at < cancel.in_kafka_at + HEARD_WITHIN
            for other in self._twins(task)
        )

    def _may_be_cancelled(self, task):
        first = task.runs[0] if task.runs and task.runs[0].direct else None
        if first and first.result == "bug" and task.handler.is_leased:
            return True  # its error went to the caller
        return any(
            cancel.concerns(task) and task.asked_at <= cancel.confirmed_at
            for cancel in self.cancels
        ) or any(
            run.direct and run.result == "ok" and task.asked_at <= other.asked_at
            for other in self._twins(task)
            for run in other.runs
        )

    def _was_stood_in_for(self, task, rows):
        """A twin began an attempt after this one was asked for, or else somebody knows why not."""
        return self._may_be_cancelled(task) or any(
            any(run.start >= task.asked_at and not run.direct for run in other.runs)
            or rows.get(other.id, [""])[0] in ("dead", "discarded")
            or any(cancel.task is other for cancel in self.cancels)
            for other in self._twins(task)
        )

    def _twins(self, task):
        """The other tasks with its key, if its handler is `unique`."""
        return [
            other
            for other in (self.tasks if task.handler.options.get("unique") else ())
            if other is not task and other.handler is task.handler and task.keys & other.keys
        ]


def require(condition, promise, *evidence):
    if not condition:
        raise Violation(f"{promise}: {'; '.join(map(str, evidence))}")
