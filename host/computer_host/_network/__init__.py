"""The network that commands see: an HTTP proxy on the host, at the far end of the daemon's link.

`policy` says what is allowed, by the `allowlist` that `fetch_url` shares. `proxy` serves one
connection from a `client`, and reaches servers through `upstream`. For a secret's hosts it ends TLS
with a certificate from `authority`, and `substitution` swaps placeholders and values.
"""
