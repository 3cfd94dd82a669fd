"""Finishes a command's result, in whichever process has the store."""

import logging

from msgspec.structs import replace

from .._common.errors import StoreError
from .._common.results import Conflict
from .._store import conflicts
from .._store.publish import record_exit
from .._store.store import Store
from .._store.view import Transaction, read_head
from .backend import Ending, Execution

log = logging.getLogger("computer_host")


async def settle(store: Store, exec_id: str, execution: Execution, ending: Ending) -> Ending:
    """Log a command's exit code, and add to its ending what only the store knows."""
    before, code = execution.revision_before, ending.exit_code

    def aftermath(db: Transaction) -> tuple[int, list[Conflict]]:
        head = read_head(db).revision
        return head, conflicts.between(db, before, head) if head > before else []

    after, arisen = await store.read(aftermath)
    if after > before and code is not None:
        try:
            await store.write(lambda db: record_exit(db, exec_id, before, code), durable=False)
        except StoreError as error:  # The log is the poorer, but the result stands.
            log.warning("could not log a command's exit code: %s", error)
    return replace(ending, revision_after=after, conflicts=tuple(arisen))
