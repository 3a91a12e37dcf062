"""The settings of the context detector."""

from typing import Annotated, Literal

from pydantic import Field

from bayesedge.settings.fields import Group


class ContextSettings(Group):
    scenery: Literal["general", "aerial", "radar"] = "general"
    boundary_odds: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0
