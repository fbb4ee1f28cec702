"""How a run tells its user what it is doing."""

from embedgeom.jobs.steps import Step

SECONDS_BETWEEN_LINES = 10
"""How often progress is written where there is no terminal to draw on."""


class Progress:
    """Says nothing. The command line's subclasses draw a bar, or write a log."""

    def say(self, message: str) -> None:
        """Something that the user should know, such as the device chosen."""

    def update(self, activity: str, share_done: float) -> None:
        """What is being worked on, and how far the present stage has come."""

    def on_shard(self, step: Step, share_done: float) -> None:
        self.update(f"{step.kind.job} {' and '.join(step.spaces)}", share_done)
