"""What a task and its answer gain when the client is a machine of its own."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from covey.models.state import Tensors

Moment = tuple[int, int]
"""A round, and the exchange within it."""

NEVER: Moment = (0, 0)


@dataclass(frozen=True)
class Order:
    """Goes with a task to one device.

    A device keeps the state that each of its updates left, and learns here which to go on from. So
    no message of confirmation can be lost.

    Attributes:
        ticket: The answer quotes it. An answer with any other is not counted.
        digest: Of the task. The same task is answered with the same bytes.
        counted: The device's latest update that the server has used.
        kept: The latest that is in a round on the server's disk.
    """

    ticket: Annotated[str, Field(pattern=r"^[!-~]{1,100}$")]  # it goes into a header
    digest: str = ""
    counted: Moment = NEVER
    kept: Moment = NEVER


@dataclass(frozen=True)
class Done:
    """The answer to a task that asks for nothing back."""


@dataclass(frozen=True)
class Declined:
    """The answer of a device that will not, or cannot, give what was asked."""

    reason: str


@dataclass(frozen=True)
class Finish:
    """The last task: keep these shared tensors, or else hear the `error` that ended the run.

    `outcome` is the part of the summary that predictions need, as JSON.
    """

    model: Tensors
    outcome: str
    error: str | None = None
