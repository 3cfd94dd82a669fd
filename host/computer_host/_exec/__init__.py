"""Running a command, from a caller's request to a daemon and back.

A command passes through these, in this order:

    request         checks what the caller gave
    commands        picks the `Runner`, and gives the caller a `process`, with its `output`
    machine/        takes it to the keeper of the branch's machine, which is another process
    daemon_runner   launches a daemon if there is none, or the last has died
    session         holds the link to that daemon, and makes it again when it is cut
    daemon_command  follows the command there, to its end
    settle          adds what only the store knows to the result

A machine of a program's own has no keeper, and so skips `machine/`. The light backends have a
runner of their own, and skip all from there to `settle`.

`backend` and `daemon` say what a backend must provide, and `spec` and `limits` describe a machine.
Input and output cross each connection on a `channel`. So do the bytes of a TCP connection: inwards
for a `forward`, and outwards through the `gateway`.
"""
