"""What the routes that can be previewed share: the plan, and how to hold an action to it."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

from fastapi import Depends, Query

from .. import Conflict
from .._history.actions import Action
from .responses import Json

T = TypeVar("T")

_MOST_LISTED = 200


@dataclass(frozen=True)
class Planned:
    kind: str
    path: str
    old_path: str | None


@dataclass(frozen=True)
class Plan:
    """Up to 200 of `total` changes, removals first, and up to 200 of `total_conflicts`.

    It was made at `revision`. Send `digest` with the action to have it do exactly this, or fail
    with 409. `loose_digest` lets the listed files be written meanwhile. With `risks`, the action
    needs `force`.
    """

    changes: list[Planned]
    total: int
    generated: int
    generated_names: str
    system: str
    conflicts: list[Conflict]
    total_conflicts: int
    risks: list[str]
    revision: int
    digest: str
    loose_digest: str


@dataclass(frozen=True)
class _Consent:
    digest: Annotated[str | None, Query(description="From the preview, to do only that.")] = None
    force: Annotated[bool, Query(description="Go on despite the preview's `risks`.")] = False

    async def run(self, action: Action[T]) -> T:
        return await action.run(self.digest, force=self.force)


Consent: TypeAlias = Annotated[_Consent, Depends()]


async def preview(action: Action[Any]) -> Json:
    plan = await action.preview()
    found = plan.changes
    return Json(
        Plan(
            changes=[Planned(*each) for each in found.source.first(_MOST_LISTED)],
            total=found.source.total,
            generated=found.generated.total - found.in_system,
            generated_names=found.generated_names,
            system=found.system,
            conflicts=plan.conflicts[:_MOST_LISTED],
            total_conflicts=len(plan.conflicts),
            risks=plan.risks,
            revision=plan.revision,
            digest=plan.digests.exact,
            loose_digest=plan.digests.loose,
        )
    )
