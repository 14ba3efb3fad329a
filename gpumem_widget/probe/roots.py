"""Where the holder search starts."""

from dataclasses import dataclass

from gpumem_widget.model.holders import Kind

UNNAMED_RESULTS = "[...]"
"""The name of what a comprehension has gathered so far."""


@dataclass(eq=False)
class Root:
    """A name from which the holder search starts."""

    name: str
    value: object
    kind: Kind
    where: str | None = None
    step: bool = False
    """Whether the running step works on it."""
    running: bool = False
    """Whether it is a local of library code, or of the step, in the failing call."""
    mentioned: bool = False

    @property
    def label(self) -> str:
        """The name, with the place where a local lives."""
        return f"{self.name} in {self.where}" if self.where else self.name
