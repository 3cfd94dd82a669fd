"""How ContainerBackend talks to an engine, and to the daemon in a container."""
