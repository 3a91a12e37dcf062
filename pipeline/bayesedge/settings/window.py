"""The settings of the window detector."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from bayesedge.settings.fields import Group


def _number(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


class WindowSettings(Group):
    rule: Literal["strongest", "optimal", "pairwise"] = "strongest"
    observe: Literal["pixels", "means"] = "pixels"
    hypotheses: Annotated[Literal[7, 5], BeforeValidator(_number)] = 7
