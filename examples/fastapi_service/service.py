"""A FastAPI service that delivers webhooks, with its worker on its own event loop.

WEBHOOK_URL=https://example.com/hook uvicorn service:api
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI
from pydantic import BaseModel

from kafka_retry import Attempt, Provided, RetryApp, transient

app = RetryApp("webhooks")


class Order(BaseModel):
    id: int
    item: str


@app.retry("notify", on=transient, rule="1s,30s,5m", key="order.id", suppress=True)
async def notify(
    order: Order, client: httpx.AsyncClient = Provided(), attempt: Attempt = Provided()
) -> bool:
    headers = {"Idempotency-Key": attempt.task_id}
    reply = await client.post(os.environ["WEBHOOK_URL"], json=order.model_dump(), headers=headers)
    reply.raise_for_status()
    return True


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with httpx.AsyncClient() as client:
        app.provide(httpx.AsyncClient, instance=client)
        async with app.worker():
            yield


api = FastAPI(lifespan=lifespan)


@api.post("/orders")
async def place(order: Order) -> dict[str, str]:
    return {"webhook": "delivered" if await notify(order) else "will be retried"}
