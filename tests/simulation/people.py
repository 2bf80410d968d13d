"""What callers and operators do, through the interfaces that they really use."""

import json
from contextlib import suppress

from kafka_retry import GiveUp, RetryAfter
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.filters import Filter
from kafka_retry.operate import config, dead_letters, tasks
from kafka_retry.operate.repair import Repairs
from tests.simulation.handlers import KEYS
from tests.simulation.model import Cancel, Task, require

RESULTS = ["fail"] * 6 + ["ok", "later", "give up", "bug"]


class People:
    def __init__(self, world):
        self.world, self.model = world, world.model
        self.random, self.clock = world.random, world.scheduler

    def call(self):
        task = self._task()
        _, functions = self.random.choice(self.world.callers)
        with suppress(ConnectionError, KeyError, GiveUp, RetryAfter):
            functions[task.handler](task.n, task.handler.keys[task.key], self._lane())
        last = task.runs[-1].result if task.runs else "bug"
        if task.runs and (task.handler.is_leased or last not in ("ok", "bug")):
            task.stored_at = task.asked_at + 0.01 if task.handler.is_leased else self.clock.now
            self.world.note_stored(task)

    def submit(self, task=None):
        task = task or self._task(self.random.choice([0, 0, 0.5, 9.9, 47.4]))
        _, functions = self.random.choice(self.world.callers)
        function = functions[task.handler].options(delay=f"{task.due_at - task.asked_at:.1f}s")
        task.id = function.submit(task.n, task.handler.keys[task.key], self._lane())
        task.stored_at = self.clock.now
        self.world.note_stored(task)

    def send(self):
        """From a service that does not have the handler, and may know it by its old name."""
        task = self._task()
        name = self._name(task.handler)
        arguments = {"n": task.n, "key": task.handler.sent_keys[task.key], "lane": self._lane()}
        task.id = self.world.stranger.send(name, arguments)
        task.stored_at = self.clock.now
        self.world.note_stored(task)

    def burst(self):
        handler = self.random.choice(self.world.handlers)
        for _ in range(self.random.choice([15, 40])):
            self.submit(self._task(0, handler, plan=[]))

    def poison(self):
        handler = self.random.choice(self.world.handlers)
        if not self.world.has_poison:
            self.world.has_poison = True
            seconds = self.random.choice([0.01, 0.01, 45 if handler.timeout > 45 else 1])
            self.submit(self._task(0, handler, plan=[(seconds, "poison")]))

    def cancel_by_key(self):
        handler, key = self.random.choice(self.world.handlers), self.random.randrange(KEYS)
        app, _ = self.random.choice([*self.world.callers, (self.world.stranger, None)])
        self.model.cancels.append(cancel := Cancel(handler, key, None, self.clock.now))
        app.cancel(self._name(handler), handler.keys[key])
        cancel.confirmed_at = self.clock.now
        self.world.when_relayed(lambda now: setattr(cancel, "in_kafka_at", now))

    def cancel_by_id(self):
        if task := self._some_task():
            self.model.cancels.append(cancel := Cancel(None, None, task, self.clock.now))
            sum(tasks.cancel(self.world.remote, Filter(task_ids=frozenset([task.id])), "test"))
            cancel.confirmed_at = cancel.in_kafka_at = self.clock.now

    def run_now(self):
        self._order("run now", tasks.run_now)

    def replay(self):
        rate = self.random.choice([1, 100])
        self._order("replay", dead_letters.replay, rate=rate)

    def discard(self):
        self._order("discard", dead_letters.discard)

    def repair(self):
        """Gives a dead letter another key."""
        for letter in list(dead_letters.dead_letters(self.world.remote, Filter(limit=1))):
            record = dead_letters.as_record(letter.event)
            task = next((t for t in self.model.tasks if t.id == record["task_id"]), None)
            if not task or task.is_poison or task.was_ordered("repair"):
                continue
            key = self.random.randrange(KEYS)
            record["arguments"]["key"] = task.handler.sent_keys[key]
            (path := self.world.folder / "repair.jsonl").write_text(json.dumps(record, default=str))
            task.orders.append(("repair", self.clock.now))
            task.keys.add(key)
            if sum(dead_letters.replay(self.world.remote, Filter(), repairs=Repairs(path))):
                task.key = key

    def pause(self):
        world, handler = self.world, self.random.choice(self.world.handlers)
        if any(paused is handler for paused, *_ in self.model.pauses):
            return
        self.model.pauses.append(pause := [handler, self.clock.now + 1e9, self.clock.now + 1e9])
        config.pause(world.remote, self._name(handler), actor="test")
        pause[1] = self.clock.now
        self.clock.sleep(self.random.uniform(1, 40))
        pause[2] = self.clock.now
        config.resume(world.remote, self._name(handler), actor="test")

    def limit_a_lane(self):
        """To a rate that holds nothing up for long, since the model knows only its handler's."""
        handler, lane = self.random.choice(self.world.handlers), self._lane()
        if "lane" in handler.options and "rate" not in handler.options:
            name, remote = self._name(handler), self.world.remote
            config.set_values(remote, name, {"rate": "200/sec"}, "test", lane)
            self.clock.sleep(self.random.uniform(1, 20))
            config.unset(remote, name, ["rate"], "test", lane)

    def _order(self, verb, act, **options):
        """Sometimes twice at once, as a double click gives it."""

        def give():
            try:
                sum(act(self.world.remote, wanted, actor="test", **options))
            except Unavailable as error:
                require(False, "orders do not collide", error)
            finally:
                note()

        def note():
            for task in self.model.tasks:
                if task.handler is handler:
                    task.orders.append((verb, self.clock.now))

        handler = self.random.choice(self.world.handlers)
        wanted = Filter(self._name(handler))
        if verb == "replay" and any(t.is_poison and t.handler is handler for t in self.model.tasks):
            return
        for _ in range(self.random.choice([1, 2])):
            self.clock.spawn(give)

    def _task(self, delay=0, handler=None, plan=None):
        random, now = self.random, self.clock.now
        if plan is None:
            plan = [
                (random.choice([0.01, 0.01, 0.01, 0.5, 3, 7]), random.choice(RESULTS))
                for _ in range(random.choice([0, 1, 1, 2, 4]))
            ]
        handler = handler or random.choice(self.world.handlers)
        task = Task(len(self.model.tasks), handler, random.randrange(KEYS), plan, now, now + delay)
        task.keys.add(task.key)
        self.model.tasks.append(task)
        return task

    def _some_task(self):
        stored = [task for task in self.model.tasks if task.stored_at < self.clock.now]
        return self.random.choice(stored) if stored else None

    def _lane(self):
        return self.random.choice("ab")

    def _name(self, handler):
        return self.random.choice([handler.old_name, *[handler.name] * self.world.renamed])
