"""Says which contents are legal. It serves disks and folders alike, as maps from places to versions."""

from dataclasses import dataclass
from math import inf
from time import monotonic

from programs import require

Place = int | str
State = dict[Place, int]  # A place that is left out has version 0: zeros, or no such file.


@dataclass(eq=False)
class Change:
    """Something atomic. No two that share a place are ever in flight together."""

    versions: State
    sent: float
    follows: float  # If this change is there, so is all that was answered before this time.
    answered: float = inf
    durable: bool = False  # A command that succeeded needs no flush.

    def answer(self) -> None:
        self.answered = monotonic()


class History:
    """What was asked of a volume since its contents were last known."""

    def __init__(self, base: State) -> None:
        self.base = base
        self.changes: list[Change] = []
        self.flushed = 0.0  # All that was answered before this time must survive a kill.

    def send(self, versions: State, ordered: bool = True) -> Change:
        now = monotonic()
        self.changes.append(change := Change(versions, now, now if ordered else 0))
        return change

    def judge(self, state: State, since: float, until: float, what: str) -> None:
        """Requires a state that the volume could have had at one moment between those times."""
        changes = [change for change in self.changes if change.sent < until]
        writers: dict[Place, list[Change]] = {}
        for change in changes:
            for place in change.versions:
                writers.setdefault(place, []).append(change)

        # A version that only one change could have left proves all of that change, and all before it.
        proved = {change for change in changes if change.durable}
        for place, candidates in writers.items():
            found = state.get(place, 0)
            sources = [change for change in candidates if change.versions[place] == found]
            if len(sources) == 1 and found != self.base.get(place, 0):
                proved.add(sources[0])
        since = max([since, *(change.follows for change in proved)])

        for place in {*state, *self.base, *writers}:
            legal = [self.base.get(place, 0)]
            for change in writers.get(place, ()):
                if change.answered < since or change in proved:
                    legal.clear()
                legal.append(change.versions[place])
            found = state.get(place, 0)
            require(found in legal, f"{what} has version {found} at {place!r}, and not one of {legal}")


@dataclass
class Moment:
    """A snapshot or backup. It races with the client, so only the first look tells its exact contents."""

    history: History
    since: float
    until: float = inf
    state: State | None = None

    def judge(self, state: State, what: str) -> None:
        self.history.judge(state, self.since, self.until, what)
        self.history, self.state = History(state), state
