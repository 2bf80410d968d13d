"""The manual's examples run, and its tables name what exists."""

import re
import sys
from types import ModuleType

import pytest
from prometheus_client import REGISTRY

from kafka_retry import RetryApp
from kafka_retry.handlers.consuming import ConsumeOptions
from kafka_retry.handlers.options import Options
from kafka_retry.settings import Settings
from tests.support.deployment import ROOT
from tests.unit.test_typing import type_errors

PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


@pytest.mark.parametrize("page", [name for name in sorted(PAGES) if "```python" in PAGES[name]])
def test_examples_run(page, retry_harness, monkeypatch):
    """A page's examples share one module, and its app is in the testing helper as `harness`.

    Other libraries' are marked `python3`, which keeps them from mypy.
    """
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    scope = vars(module)
    for code in re.findall(r"```python3?\n(.*?)```", PAGES[page], re.DOTALL):
        exec(code, scope)
        if "harness" not in scope and isinstance(scope.get("app"), RetryApp):
            scope["harness"] = retry_harness(scope["app"])
    for name in [name for name in scope if name.startswith("test_")]:
        scope[name](retry_harness)
    scope["harness"].advance("1h")


@pytest.mark.slow
def test_examples_pass_mypy(tmp_path):
    files = [*ROOT.glob("examples/fastapi_service/*.py")]
    for page, text in PAGES.items():
        if blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            files.append(tmp_path / f"page_{page.removesuffix('.md').replace('-', '_')}.py")
            files[-1].write_text("\n".join(blocks))
    assert type_errors("--allow-untyped-defs", *files) == ""


def test_every_setting_option_and_metric_is_described():
    families = [f for f in REGISTRY.collect() if f.name.startswith("kafka_retry")]
    metrics = [family.name + "_total" * (family.type == "counter") for family in families]
    for page, names in [
        ("settings.md", Settings.model_fields),
        ("handlers.md", Options.__annotations__),
        ("consuming.md", ConsumeOptions.__annotations__.keys() - Options.__annotations__),
        ("workers.md", metrics),
    ]:
        assert [name for name in names if f"| `{name}` |" not in PAGES[page]] == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
