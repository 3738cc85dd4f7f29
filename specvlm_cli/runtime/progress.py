"""How the runner reports on its work."""


class Progress:
    """Told how a run is going. This one keeps quiet."""

    def start(self, stage: str, model: str, cached: int, to_do: int) -> None: ...

    def advance(self, calls: int) -> None: ...

    def finish(self) -> None: ...
