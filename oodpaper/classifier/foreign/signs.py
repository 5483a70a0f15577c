"""What a model's first steps show of the pixels that it takes, and its last steps of its head."""

from collections.abc import Callable, Iterable
from enum import Enum, auto

import numpy as np


class Step(Enum):
    """The kinds of operation at a model's end."""

    PASSIVE = auto()  # found after logits and after features alike, such as reshaping or a scale
    POOLING = auto()
    ACTIVATION = auto()  # a ReLU or a tanh
    DENSE = auto()
    FILTER = auto()  # a convolution that is wider than 1 x 1
    BODY = auto()  # a join of branches or a clip, which belongs to the body if pooling follows
    HIDDEN = auto()  # never applied to logits: a LayerNorm, a unit length, a GELU
    OTHER = auto()


def has_no_head(last_to_first: Iterable[Step]) -> bool:
    """False in any doubt: a 1 x 1 convolution, a ReLU and pooling make SqueezeNet's logits."""
    later: set[Step] = set()
    for step in last_to_first:
        if step is Step.BODY:
            return Step.POOLING in later
        if step is Step.FILTER:
            return {Step.ACTIVATION, Step.POOLING} <= later
        if step is Step.DENSE:
            return Step.ACTIVATION in later
        if step in (Step.HIDDEN, Step.OTHER):
            return step is Step.HIDDEN
        later.add(step)
    return False


def pixel_scaling(
    number_type: str, respond: Callable[[float], list[np.ndarray]]
) -> dict[str, float]:
    """The `mean` and `std` for a model that scales its own pixels, and nothing for any other.

    `respond` gives what each of its first steps makes of a plain image of that level. Measuring
    them finds a scaling however it is written. The earliest step that shows a range decides.
    """
    if number_type == "int8":
        return {"mean": 128 / 255, "std": 1 / 255}
    if "int" in number_type:
        return {"mean": 0.0, "std": 1 / (65535 if number_type == "uint16" else 255)}
    # The levels avoid both ends of the range, which a quantised model may clip.
    shown = [
        (place, white)
        for white in (1, 255, 65535)
        for place, made in enumerate(zip(*(respond(white * q / 4) for q in (1, 2, 3)), strict=True))
        if _is_scaled(white, *(values.astype(float) for values in made))
    ]
    return {"mean": 0.0, "std": 1 / min(shown)[1]} if shown else {}


@np.errstate(all="ignore")
def _is_scaled(white: int, dark: np.ndarray, grey: np.ndarray, light: np.ndarray) -> bool:
    """Whether a step brings pixels from 0 to `white` into a range that networks are trained on."""
    if not dark.shape == grey.shape == light.shape or not (moves := light != dark).any():
        return False  # padding does not move
    dark, grey, light = dark[moves], grey[moves], light[moves]
    spans = 2 * (light - dark)
    if not np.median(abs((dark + light - 2 * grey) / spans)) < 0.05:  # no straight line
        return False
    span, zero = np.median(abs(spans)), np.median(0.5 - grey / spans)  # zero is a share of white
    if white == 1:  # Inception's first step, which takes normalised pixels, spans only 0.45
        return bool(span > 1.9 and 0.02 < zero < 1.02 or 250 < span < 260 and abs(zero) < 0.02)
    return bool(0.5 < span < 10 and -0.02 < zero < 1.02 or 250 < span < 260 and 0.02 < zero < 1.02)
