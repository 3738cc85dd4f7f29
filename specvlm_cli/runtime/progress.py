"""How the runner reports on its work."""


class Progress:
    """Told how a run is going. This one keeps quiet."""

    seconds_left: float | None = None  # for the whole job; set before each of the calls below

    def start(self, stage: str, model: str, cached: int, to_do: int) -> None: ...

    def advance(self, calls: int) -> None: ...

    def finish(self) -> None: ...
