"""Quantities at the boundary. Inside, values are plain floats with the unit in their name."""

import math
from typing import TypeAlias

import astropy.units as u

from radiocnn.runtime.refusal import Refusal

Amount: TypeAlias = str | u.Quantity
_SPELLINGS = {"ghz": u.GHz, "mhz": u.MHz, "khz": u.kHz, "hz": u.Hz, "jy": u.Jy, "mjy": u.mJy, "ujy": u.uJy}
_SPELLINGS |= {"microjy": u.uJy, "njy": u.nJy, "asec": u.arcsec, "sqdeg": u.deg**2}


def value_in(amount: Amount, unit: str, option: str, positive: bool = True) -> float:
    """``amount``, such as "944MHz" or a Quantity, in ``unit``. ``option`` names it in a refusal."""
    try:
        with u.set_enabled_aliases(_SPELLINGS):
            value = float(u.Quantity(amount).to_value(unit))
    except (TypeError, ValueError) as error:
        raise Refusal(f"{option} needs a number with a unit like {unit}, such as 10{unit}, not '{amount}'.") from error
    if not math.isfinite(value) or (positive and value <= 0):
        raise Refusal(f"{option} must be {'positive and ' * positive}finite, not {amount}.")
    return value


def ujy_per_unit(text: str) -> float | None:
    """uJy/beam in one unit of a map, or None if ``text`` is no flux density per beam."""
    words = text.strip().replace("MJy", "?").lower().replace("µ", "u").replace("μ", "u").replace("/bm", "/beam")
    with u.set_enabled_aliases(_SPELLINGS):
        unit = u.Unit(words, parse_strict="silent")
    return next((float(unit.to(wanted)) for wanted in (u.uJy / u.beam, u.uJy) if unit.is_equivalent(wanted)), None)
