import contextlib

import httpx


def anonymous(url, **headers):
    options = {"timeout": 60, "trust_env": False, "verify": False, "headers": headers}
    return contextlib.aclosing(httpx.AsyncClient(base_url=url.partition("/?")[0], **options))


def authorized(url):
    return anonymous(url, Authorization=f"Bearer {httpx.URL(url).params['token']}")
