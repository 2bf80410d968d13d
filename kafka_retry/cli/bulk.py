"""What every bulk action does around its work: count, ask, show progress, and report."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import typer
lazy from rich import progress as bars
lazy from rich.console import Console

from kafka_retry.cli.options import DryRun, Json, Yes
from kafka_retry.core.errors import ConfigError
lazy from kafka_retry.core.filters import Filter
lazy from kafka_retry.kafka.dead_letters import DeadLetter
lazy from kafka_retry.operate.tasks import Found


@dataclass
class Bulk:
    yes: Yes = False
    dry_run: DryRun = False
    as_json: Json = False

    def run(
        self,
        verb: str,
        done: str,
        wanted: Filter,
        find: Callable[[Filter], Iterable[DeadLetter | Found]],
        steps: Callable[[Filter], Iterable[int]],
        ask: bool,
        on_dead_letters: bool = True,
    ) -> int:
        """Returns how many were done, or with --dry-run would be."""
        total, as_of = None, time.time()
        if self.dry_run:
            self._report(f"would {verb}", total := sum(1 for _ in find(wanted)))
            return total
        if ask and not self.yes and on_dead_letters:
            wanted = wanted.frozen_to(each.event for each in find(wanted))
            total = len(wanted.frozen or ())
        elif ask and not self.yes:  # a cancel may be a single marker, which only a time can bound
            total, wanted = sum(1 for _ in find(wanted)), replace(wanted, created_before=as_of)
        if total:
            if not sys.stdin.isatty():
                raise ConfigError(f"this would {verb} {total:,}; add --yes to go ahead")
            typer.confirm(f"{verb.capitalize()} {total:,}?", abort=True, err=True)
        finished, terminal = 0, Console(stderr=True)
        columns = verb.capitalize(), bars.BarColumn(), bars.MofNCompleteColumn()
        bar = bars.Progress(
            *columns, console=terminal, transient=True, disable=not terminal.is_terminal
        )
        try:
            with bar:
                task = bar.add_task("", total=total)
                for step in steps(wanted) if total != 0 else ():
                    finished += step
                    bar.advance(task, step)
        finally:
            self._report(done, finished)
        return finished

    def _report(self, what: str, count: int) -> None:
        key = what.replace(" ", "_")
        typer.echo(f'{{"{key}": {count}}}' if self.as_json else f"{what.capitalize()}: {count:,}")
