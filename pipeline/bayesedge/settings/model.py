"""The settings that describe a band's signal and noise. Those left unset are estimated."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bayesedge.settings.fields import Group, NonNegative, PerBand, Positive, Rho


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("the first value must be below the second")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_ascending)]


class ModelSettings(Group):
    mean: PerBand[float] | None = None
    signal_variance: PerBand[Positive] | None = None
    noise_variance: PerBand[Positive] | None = None
    snr: PerBand[Positive] | None = None
    noise_floor: PerBand[NonNegative] | None = None
    signal_rho: PerBand[Rho] | None = None
    noise_rho: PerBand[Rho] | None = None
    delta: PerBand[NonNegative] | None = None
    spacing: PerBand[Annotated[int, Field(ge=1)]] | None = None
    value_range: PerBand[Range] | None = None
    level_weights: PerBand[tuple[NonNegative, ...]] | None = None
    spread: PerBand[Positive] | None = None
    units: PerBand[Literal["counts", "physical"]] | None = None
