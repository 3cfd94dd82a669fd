"""Keeps a three-way merge from mixing two versions of a database. git.py does so for repositories.

If we have left a database exactly as the base has it, applying their changes file by file gives
exactly theirs, so there is nothing to do. Otherwise none of their changes to it is applied:

    Only we changed its data, or both alike    Ours stays.
    The same, and they moved it                All of ours moves.
    Only they did: we read it, or moved it     Theirs replaces ours whole, where ours now is.
    Both did                                   Ours stays, and all of theirs is one overlap.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from computer_protocol import units as rule
from computer_protocol.tree import NO_NODE, Kind, Place

from . import units
from .inputs import Contents
from .matching import Matching, Named, Pair
from .units import TOP, Locator, Members, Unit

_NOWHERE: Place = (NO_NODE, b"?")


class Home(NamedTuple):
    """Where a unit is: in the base, or if it is new there, in their tree."""

    unit: Unit
    in_base: bool


class Contest(NamedTuple):
    """`ours` is where our version stands, unless its directory is gone."""

    home: Home
    ours: Place | None
    theirs: Members


@dataclass
class Databases:
    """Call `admit` with each of their changes. The lists then say what to do with the rest.

    Each of `moved` has our place, the place in their tree to move to, and our members.
    """

    ours: Matching
    theirs: Matching
    contents: Contents
    taken: list[tuple[Unit, Members]] = field(default_factory=list)
    moved: list[tuple[Place, Place, Members]] = field(default_factory=list)
    contested: list[Contest] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._locators = {True: Locator(self.ours.base), False: Locator(self.theirs.tree)}
        self._withheld: dict[Home, bool] = {}
        self._one_sided: set[Home] = set()  # Folders that a side has removed.

    def admit(self, pair: Pair) -> Pair | None:
        """What is left of a change of theirs to apply by itself."""
        old, new = pair
        if old and new and not self._alters_data(old, new):
            return pair
        old = None if old and self._is_withheld(old, in_base=True) else old
        new = None if new and self._is_withheld(new, in_base=False) else new
        return Pair(old, new) if old or new else None

    def _alters_data(self, old: Named, new: Named) -> bool:
        """A new mode does not, and nor does moving a whole folder."""
        if old.node.kind is Kind.DIRECTORY:
            folder = self._locators[True].folder(*old)
            return bool(folder and folder[1] and self.theirs.has_moved(old, new))
        return self.theirs.has_moved(old, new) or old.node.content != new.node.content

    def _is_withheld(self, named: Named, in_base: bool) -> bool:
        (parent, name), node = named
        is_apart = False
        if folder := self._locators[in_base].folder(*named):
            unit, is_apart = folder[0], units.is_apart(folder[0].kind, folder[1])
            if unit.kind is rule.GIT:
                return False
        elif node.kind is not Kind.FILE:
            return False
        elif (main := rule.main_of(name)) != name or rule.may_be_database(name, node.size):
            unit = Unit((parent, main))
        else:
            return False
        home = Home(unit, True) if in_base else self._home(unit)
        if home not in self._withheld:
            self._withheld[home] = self._judge(home)
        # Settings merge by themselves, but they go or stay with a folder that one side removed.
        return self._withheld[home] and (not is_apart or home in self._one_sided)

    def _home(self, theirs: Unit) -> Home:
        base, (parent, name) = self.ours.base, theirs.place
        if theirs.place == TOP:
            return Home(theirs, True)
        folder = theirs.kind and self.theirs.origin(self.theirs.tree.child(parent, name))
        if folder:
            return Home(Unit(base.places(folder)[0], theirs.kind), True)
        if origin := self.theirs.origin(parent):
            return Home(Unit((origin, name), theirs.kind), True)
        return Home(theirs, False)

    def _judge(self, home: Home) -> bool:
        """Whether their changes to a unit are withheld."""
        unit, contents = home.unit, self.contents
        was = units.members(self.ours.base, unit) if home.in_base else {}
        if home.in_base:
            theirs, ours = (_in_side(side, unit, was) for side in (self.theirs, self.ours))
        else:
            theirs, ours = unit, Unit(self._our_place(unit.place), unit.kind)
        we_moved_to = _moved_to(self.ours, unit, was)
        ours = Unit(we_moved_to) if we_moved_to else ours
        mine = units.members(self.ours.tree, ours)
        if not we_moved_to and units.are_equal(was, mine, contents):
            return False
        other = units.members(self.theirs.tree, theirs, apart=True)
        they_moved_to = _moved_to(self.theirs, unit, was)
        moved = units.members(self.theirs.tree, Unit(they_moved_to)) if they_moved_to else {}
        if unit.kind is None and not units.are_database(unit.place[1], was, mine, other, moved):
            return False
        if not (mine and other):
            self._one_sided.add(home)
        before, our_data, their_data = (units.data(unit, each) for each in (was, mine, other))
        if they_moved_to and not other:
            if we_moved_to:
                return True  # What they moved is new where it arrives, and is judged there.
            is_free = not units.members(self.ours.tree, Unit(self._our_place(they_moved_to)))
            if mine and is_free and units.are_equal(before, units.data(unit, moved), contents):
                self._withheld[self._home(Unit(they_moved_to))] = True
                self.moved.append((ours.place, they_moved_to, mine))
                return True
        if any(units.are_equal(their_data, each, contents) for each in (before, our_data)):
            return True
        exists = bool(ours.place[0]) or ours.place == TOP
        if exists and units.are_equal(before, our_data, contents) and (other or not we_moved_to):
            whole = {key: node for key, node in other.items() if not units.is_apart(unit.kind, key)}
            self.taken.append((ours, whole))
        else:
            self.contested.append(Contest(home, ours.place if exists else None, other))
        return True

    def _our_place(self, theirs: Place) -> Place:
        """A place of theirs, in our tree. If its directory is new, we may have made that too."""
        parent, names = theirs[0], [theirs[1]]
        while not (origin := self.theirs.origin(parent)):
            parent, name = self.theirs.tree.places(parent)[0]
            names.append(name)
        place = self.ours.directory(origin), names.pop()
        for name in reversed(names):
            folder = units.node_at(self.ours.tree, place)
            place = (folder.id, name) if folder and folder.kind is Kind.DIRECTORY else _NOWHERE
        return place


def _in_side(side: Matching, unit: Unit, was: Members) -> Unit:
    """A unit of the base, in a side's tree. A folder is followed wherever it has moved."""
    if unit.place == TOP:
        return unit
    top = was.get(b"")
    if unit.kind and top and top.kind is Kind.DIRECTORY and (now := side.directory(top.id)):
        return Unit(side.tree.places(now)[0], unit.kind)
    return Unit((side.directory(unit.place[0]), unit.place[1]), unit.kind)


def _moved_to(side: Matching, unit: Unit, was: Members) -> Place | None:
    """Where a side has moved a database's main file, if it has."""
    if not ((main := was.get(b"")) and main.kind is Kind.FILE):
        return None
    found = side.find(old := Named(unit.place, main))
    return found.place if found and side.has_moved(old, found) else None
