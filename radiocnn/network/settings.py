"""Hyperparameters of the two networks. Importing this does not import Keras."""

from typing import Annotated, ClassVar

from pydantic import Field

from radiocnn.data.schema import Section

Size = Annotated[int, Field(ge=1, le=1024)]
Rate = Annotated[float, Field(gt=0, le=1e6)]


class PaperSettings(Section):
    """The defaults are the paper's; it does not give the filter counts or the kernel size."""

    network: ClassVar[str] = "paper"
    architecture: ClassVar[tuple[str, ...]] = ("filters_1", "filters_2", "kernel_size")  # which a parent fixes

    filters_1: Size = 16
    filters_2: Size = 32
    kernel_size: Annotated[int, Field(ge=1, le=15)] = 3
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.25
    learning_rate: Rate = 1e-3
    batch_size: Size = 100
    use_residual: bool = True
    epochs: Size = 33
    patience: Size = 10


class PooledSettings(Section):
    """The last four are about the head, and the others about the dense network."""

    network: ClassVar[str] = "pooled"
    architecture: ClassVar[tuple[str, ...]] = ("width", "depth", "learned_filters")

    width: Annotated[int, Field(ge=2, le=256)] = 16
    depth: Annotated[int, Field(ge=0, le=12)] = 4
    learned_filters: Annotated[int, Field(ge=0, le=128)] = 32
    filter_tiles: Annotated[int, Field(ge=32, le=1_000_000)] = 1600
    epochs: Annotated[int, Field(ge=0, le=1024)] = 2
    learning_rate: Rate = 4e-3
    head_width: Annotated[int, Field(ge=2, le=512)] = 96
    head_epochs: Size = 100
    covariance_classes: Annotated[int, Field(ge=1, le=32)] = 12
    feature_floor: Annotated[float, Field(ge=1e-7, le=1)] = 3e-3  # noise added to each feature, over its own variance


Settings = PaperSettings | PooledSettings
SETTINGS: dict[str, type[PaperSettings] | type[PooledSettings]] = {"pooled": PooledSettings, "paper": PaperSettings}
