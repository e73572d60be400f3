"""Quantities at the boundary. Inside, values are plain floats with the unit in their name."""

import math
import operator
import re
from functools import lru_cache, reduce
from typing import TypeAlias

import astropy.units as u

from radiocnn.runtime.refusal import Refusal

Amount: TypeAlias = str | u.Quantity
_SPELLINGS = {"ghz": u.GHz, "mhz": u.MHz, "khz": u.kHz, "hz": u.Hz, "jy": u.Jy, "mjy": u.mJy, "ujy": u.uJy}
_SPELLINGS |= {"microjy": u.uJy, "njy": u.nJy, "asec": u.arcsec, "sqdeg": u.deg**2}
_TABLE_SPELLINGS = {
    spelling: unit
    for unit, spellings in (
        (u.deg, "deg degs degree degrees d"),
        (u.rad, "rad rads radian radians"),
        (u.hourangle, "h hr hrs hour hours hourangle"),
        (u.arcmin, "arcmin arcmins arcminute arcminutes"),
        (u.arcsec, "arcsec arcsecs arcsecond arcseconds"),
        (u.sr, "sr ster sterad steradian steradians"),
        (u.m, "metre metres meter meters"),
    )
    for spelling in spellings.split()
} | _SPELLINGS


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


@lru_cache(maxsize=64)
def ujy_per_unit(text: str) -> float | None:
    """uJy/beam in one unit of a map, or None if ``text`` is no flux density per beam."""
    words = text.strip().replace("MJy", "?").lower().replace("µ", "u").replace("μ", "u").replace("/bm", "/beam")
    with u.set_enabled_aliases(_SPELLINGS):
        unit = u.Unit(words, parse_strict="silent")
    return next((float(unit.to(wanted)) for wanted in (u.uJy / u.beam, u.uJy) if unit.is_equivalent(wanted)), None)


def table_unit(text: str) -> u.UnitBase | None:
    """A column's unit as people write it, such as "Degrees", "per sq deg" or "Jy^1.5 sr-1". None if it is unknown."""

    def respell(word: re.Match[str]) -> str:
        unit = _TABLE_SPELLINGS.get(word[0].lower()) if word[0] != "MJy" else None
        return str(unit or word[0])

    text = re.sub("[µμ]", "u", text).replace("°", "deg").replace("\u2212", "-").replace("{", "(").replace("}", ")")
    text = re.sub(r"(?i)\bsq(uare)?[. ]*deg(rees?)?\b", "deg2", text)
    text = re.sub(r"(?i)^\s*(counts?|sources?|number)\b(?=.)", "", text)
    text = re.sub(r"\bper\b", "/", text)
    text = re.sub(r"(?<=[A-Za-z])(?:\^|\*\*)?([-+]?\d+(?:\.\d+|/2))", r"**(\1)", text)
    parts = re.split(r"/(?![^()]*\))", re.sub("[A-Za-z]+", respell, text))
    units = [u.Unit(part.strip(), parse_strict="silent") for part in parts]
    if any(not isinstance(unit, u.UnitBase) or isinstance(unit, u.UnrecognizedUnit) for unit in units):
        return None
    return reduce(operator.truediv, units)
