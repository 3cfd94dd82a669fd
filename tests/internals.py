"""The one place where tests reach past the public SDK. Renaming a private part ends here."""

import dataclasses


def store(ws):
    return ws._store


def runner(ws, backend=None):
    return ws._commands.runner(backend)


def session(ws, backend=None):
    """The host's tie to a backend's running daemon."""
    return runner(ws, backend).session


def daemon_process(ws, backend=None):
    """The host's child that runs the daemon: bubblewrap, or a container engine's client."""
    return session(ws, backend).daemon.process


def daemon_secret(ws):
    return session(ws).daemon._secret


def followed_commands(ws):
    """The commands that the host still keeps track of."""
    return session(ws).commands


def is_connected(ws):
    return session(ws)._link is not None


def cut_link(ws):
    """Drop the WebSocket as a failing network would."""
    session(ws)._link._transport._connection.transport.abort()


def abandon_daemon(ws):
    """Stop talking to the daemon and forget it, as a crashed host would."""
    session(ws)._task.cancel()
    runner(ws).session = None


def tune(backend, **tuning):
    """Set timeouts or sizes that no public option does."""
    settings = backend._settings
    tuned = dataclasses.replace(settings.tuning, **tuning)
    backend._settings = dataclasses.replace(settings, tuning=tuned)


def repl_worker_pid(repl):
    return repl._heap._worker._process.pid
