"""The one machine of a branch, which every call on that branch joins.

Locks and shared mappings work inside one kernel mount, and nowhere else. Two sandboxes that write
one database would each believe that they had it alone. So callers share a machine.

A daemon serves one host process, and that must not be a caller: any caller may end, crash or be
suspended while others' commands run. It is a *keeper*, a detached process that has the workspace
file open and runs a `DaemonRunner`. Callers are its *guests*, the first as much as the rest. Files
never go through it, as each guest has the workspace file open itself.

    rendezvous   where guests find the machine, and the lock that makes it the only one
    guest        the runner in a caller's process; `connection` joins
    spawning     starts a keeper, and `orders` gives it a machine
    lingering    a keeper that waits for a shell's next call; `warmth` bounds that, and spares
    kept_trees   the files that shim sandboxes leave for the next on their branch
    messages     what the two say over the `wire`: a daemon's messages, and a few more
    server       one machine in a keeper; `visit` is one guest there, and `relay` one command
    roster       who is on that machine; `admission` is the rule for who may join
    supervisor   its programs and services; `program` is one, with its `ports` and `companion`
    watcher      one guest's view of a program; `outcomes` keeps how those ended that had none
    workspace_file   the keeper's store, which it follows if the file is moved
"""
