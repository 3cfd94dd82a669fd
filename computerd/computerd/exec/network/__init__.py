"""The network that commands see. All of it leads to the host, which alone decides and connects.

`gateway` takes connections by the proxy's port, by the host's allowed ports on loopback, and from
the `outside`, a namespace in which every address is ours. There `attempts` holds each connection
until the host has decided, and `dns` answers for names. `clients` sets programs up to use it all.
"""
