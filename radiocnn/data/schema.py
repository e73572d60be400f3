"""What a recipe may say. ``docs/formats.md`` describes every key."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from radiocnn.simulation.galaxies import Galaxies
from radiocnn.simulation.nuisances import TABLE
from radiocnn.simulation.survey import NoiseColour

Positive = Annotated[float, Field(ge=1e-6, le=1e9)]
NonNegative = Annotated[float, Field(ge=0, le=1e9)]
Share = Annotated[float, Field(ge=0, le=1)]
Range = tuple[Positive, Positive]
Count = Annotated[int, Field(ge=0, le=1_000_000)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ArraySection(Section):
    antennas: str
    latitude_deg: Annotated[float, Field(ge=-90, le=90)]
    declination_deg: Annotated[float, Field(ge=-90, le=90)]
    hour_angles_h: tuple[float, float]
    bandwidth_mhz: NonNegative
    robust: Annotated[float, Field(ge=-5, le=5)] = 0.0
    taper_arcsec: NonNegative = 0.0


class CleanSection(Section):
    threshold_ujy: Positive
    scales_px: Annotated[tuple[Annotated[float, Field(ge=0, le=50)], ...], Field(max_length=8)] = (0.0, 3.0, 10.0)
    gain: Annotated[float, Field(ge=0.02, le=0.8)] = 0.3
    minor_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.15


class MapSection(Section):
    image: str
    residual: str | None = None
    psf: str | None = None
    noise_map: str | None = None
    primary_beam: str | None = None
    unit: str | None = None


class SurveySection(Section):
    frequency_mhz: Annotated[float, Field(ge=1, le=1e6)] | None = None
    pixel_arcsec: Annotated[float, Field(ge=1e-4, le=1e3)] | None = None
    noise_ujy: Annotated[float, Field(ge=1e-3, le=1e6)] | None = None
    beam_arcsec: Positive | tuple[Positive, Positive, float] | None = None
    noise_colour: NoiseColour = "beam"
    true_zero_level: bool = False
    noise_levels: Range = (1.0, 1.0)
    noise_contrast: Annotated[float, Field(ge=1, le=10)] = 1.0
    array: ArraySection | None = None
    map: MapSection | None = None
    clean: CleanSection | None = None


class GalaxiesSection(Section):
    per_deg2: Annotated[float, Field(ge=1, le=1e6)] = Galaxies.per_deg2
    grouped: Share = Galaxies.grouped
    group_arcsec: Annotated[float, Field(gt=0, le=600)] = Galaxies.group_arcsec
    scatter_dex: Share = Galaxies.scatter_dex
    quiescent: Share = Galaxies.quiescent
    agn: Share = Galaxies.agn


class SkySection(Section):
    counts: Literal["default", "free", "family", "fixed"] = "default"
    bins_ujy: Range | None = None
    limits_ujy: Range | None = None
    table: str | None = None
    sources: str | None = None
    widen: Annotated[float, Field(gt=0, le=3)] = 1.0
    alpha: tuple[Annotated[float, Field(ge=-3, le=1)], Annotated[float, Field(ge=-3, le=1)]] = (-0.6, 0.3)
    s0_ujy: Annotated[tuple[NonNegative, ...], Field(min_length=1)] = (5.0, 50.0)
    population: Annotated[float, Field(gt=0, le=1)] | None = None
    galaxies: GalaxiesSection | None = None


_KEYS: dict[str, Any] = {"preset": (Literal["none", "real"], "real")}
_KEYS |= {name: (Annotated[float, Field(ge=0, le=row.most)] | None, None) for name, row in TABLE.items()}
NuisanceSection: Any = create_model("NuisanceSection", __base__=Section, **_KEYS)


class MapsSection(Section):
    pixels: Annotated[int, Field(ge=128, le=10**7, multiple_of=2)] = 2560
    test_pixels: Annotated[int, Field(ge=128, le=10**7, multiple_of=2)] | None = None
    train: Count = 63
    validation: Count = 2
    calibration: Count = 0
    test: Count = 0


class RecipeFile(Section):
    version: Literal[1] = 1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    survey: SurveySection
    sky: SkySection = SkySection()
    nuisances: NuisanceSection = NuisanceSection()
    maps: MapsSection = MapsSection()
