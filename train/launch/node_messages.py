"""What the launchers of one job say to each other. Each message is a line of JSON."""

import json
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from train.session import Outcome, Session


class Heartbeat(BaseModel):
    """From any node, every few seconds. The first node's says how far the run has come."""

    kind: Literal["heartbeat"] = "heartbeat"
    step: int = 0


class Begin(BaseModel):
    """From the first node: train this session."""

    kind: Literal["begin"] = "begin"
    session: Session


class Restart(BaseModel):
    """From the first node: end the workers and start new ones, since another session follows."""

    kind: Literal["restart"] = "restart"


class StopRequest(BaseModel):
    """To the first node: this one has been asked to stop, so all should save."""

    kind: Literal["stop"] = "stop"
    reason: str


class End(BaseModel):
    """From the first node: how the job ended. To it: a fault on this node."""

    kind: Literal["end"] = "end"
    outcome: Outcome
    attempt: int | None = None
    """The attempt that a fault belongs to. None if it came before any, or holds for all."""


NodeMessage = Heartbeat | Begin | Restart | StopRequest | End
_ANY_MESSAGE: TypeAdapter[NodeMessage] = TypeAdapter(Annotated[NodeMessage, Field(discriminator="kind")])


def to_line(message: NodeMessage) -> bytes:
    return json.dumps(message.model_dump(), default=str).encode() + b"\n"  # keeps file names that are not UTF-8


def from_line(line: bytes) -> NodeMessage:
    """Raises ValueError for a line that is no message."""
    return _ANY_MESSAGE.validate_python(json.loads(line))
