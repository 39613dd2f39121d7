"""Who may use the server: anyone with the token or, if there is none, only programs on this machine."""

import secrets
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import HTTPException, Request


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def check_access(request: Request, given: str, token: str | None) -> None:
    if token:
        if not secrets.compare_digest(given.encode(), token.encode()):
            raise HTTPException(401, "This server needs its token.", {"WWW-Authenticate": "Bearer"})
        return
    # A browser lets any site post to loopback, also under a name of the site's own that resolves to it.
    host = request.headers.get("host", "")
    try:
        is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        is_local = False
    if not is_local or request.headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(403, "Without a token, this server answers only programs on its machine and its own page.")
