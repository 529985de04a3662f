"""Who may ask, and how much they may send."""

import asyncio
import hmac
import ipaddress
import json
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

_READING_SECONDS = 30


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_access(request: Request, token: str | None) -> None:
    """Without a token, it keeps out the pages of other sites that a browser on this machine has open."""
    headers = request.headers
    if token is not None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            given.strip().encode("latin-1"), token.encode()
        ):
            advice = "Send the server's token in the header Authorization: Bearer TOKEN."
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        return
    host = headers.get("host", "localhost")
    if not is_loopback(_host_name(host)):
        raise HTTPException(403, "Without a token, the server answers only as localhost. Set P5_TOKEN.")
    if headers.get("origin", f"//{host}").partition("//")[2] != host:
        raise HTTPException(403, "The server does not answer the pages of other sites.")


async def read_json(request: Request, most_bytes: int) -> Any:
    """An empty body counts as an empty object."""
    body, too_large = bytearray(), HTTPException(413, f"The body can have at most {most_bytes >> 20} MiB.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    try:
        async with asyncio.timeout(_READING_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most_bytes:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {_READING_SECONDS} seconds.") from None
    try:
        return json.loads(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}.") from None


async def read_object(request: Request, most_bytes: int) -> dict[str, Any]:
    if not isinstance(body := await read_json(request, most_bytes), dict):
        raise HTTPException(400, 'The body must be one JSON object, such as {"user_id": "c17"}.')
    return body


def _host_name(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
