"""An app with a secret of every kind, whose errors all quote theirs."""

import logging
import os
from datetime import date

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import BaseModel, SecretBytes, SecretStr

from kafka_retry import KafkaRecord, RetryApp, Sensitive, current_attempt

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
app = RetryApp()
app.listen("attempt")(lambda report: logging.getLogger("theirs").warning("%s", report))


class Card(BaseModel):
    number: SecretStr
    holder: str = ""


def fail(*secrets):
    if not os.path.exists("mended"):
        values = (getattr(each, "get_secret_value", lambda it=each: it)() for each in secrets)
        raise ConnectionError(f"declined: {list(values)}")


@app.retry("pay", key="card.number", unique=True)
def pay(card: Card, blob: SecretBytes, pins: Sensitive[dict[str, int]], born: Sensitive[date]):
    fail(card.number, blob, pins, born)


@app.retry("ahead", write_ahead=True)
async def ahead(token: SecretStr):
    fail(token)


@app.retry("local", local_rule="0s", lane="token", breaker=True)
def local(token: SecretStr):
    fail(token)


@app.retry("late", late_result=True)
def late(token: SecretStr):
    why = None if os.path.exists("mended") else f"declined: {token.get_secret_value()}"
    app.resolve(current_attempt().token, why)


@app.retry("outer")
def outer(user: str):
    local(SecretStr(os.environ["MARKER"]))


@app.retry("handed")
def handed(record: KafkaRecord):
    fail()


@app.consume("consumed", topic=f"{app.settings.namespace}-cards")
def consumed(card: Card):
    fail(card.number)
