"""The network that commands see: a proxy on the host, at the far end of the daemon's link.

`policy` says what is allowed, by the `allowlist` that `fetch_url` shares, and `names` makes up an
address for each allowed name. `proxy` serves one connection from a client, and reaches servers
through `upstream`. For a secret's hosts it ends TLS with a certificate from `authority`, passes
each `exchange` on, and has `substitution` swap placeholders and values.
"""
