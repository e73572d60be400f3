"""Hyperparameters of the two networks. Importing this does not import Keras."""

from typing import Annotated

from pydantic import Field

from radiocnn.data.schema import Section

Size = Annotated[int, Field(ge=1, le=1024)]
Rate = Annotated[float, Field(gt=0, le=1e6)]


class PaperSettings(Section):
    """The defaults are the paper's; it does not give the filter counts or the kernel size."""

    filters_1: Size = 16
    filters_2: Size = 32
    kernel_size: Annotated[int, Field(ge=1, le=15)] = 3
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.25
    learning_rate: Rate = 1e-3
    batch_size: Size = 100
    epochs: Size = 33
    patience: Size = 10
