"""HTTP clients under load, and as a program, a server that does nothing for them to call."""

import asyncio
import json
import sys
import time
from functools import partial

import aiohttp
import httpx
from aiohttp import web

_JSON = {"content-type": "application/json"}


async def _rate(post, at_once=16, duration=2.0):
    async def repeat():
        made = 0
        while time.perf_counter() < began + duration:
            await post()
            made += 1
        return made

    await post()
    began = time.perf_counter()
    made = sum(await asyncio.gather(*(repeat() for _ in range(at_once))))
    return made / (time.perf_counter() - began)


def aiohttp_rate(url, body):
    async def run():
        async with aiohttp.ClientSession(headers=_JSON, raise_for_status=True) as session:

            async def post():
                async with session.post(url, data=data) as reply:
                    await reply.read()

            return await _rate(post)

    data = json.dumps(body).encode()
    return asyncio.run(run())


def httpx_rate(url, body):
    async def run():
        async with httpx.AsyncClient() as client:
            return await _rate(partial(client.post, url, json=body))

    return asyncio.run(run())


async def _answer(request):
    await request.read()
    return web.Response()


if __name__ == "__main__":
    server = web.Application()
    server.router.add_post("/", _answer)
    web.run_app(server, host="127.0.0.1", port=int(sys.argv[1]), print=partial(print, flush=True))
