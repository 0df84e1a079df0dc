"""Which days are days off."""

import holidays
import numpy as np

from covey.errors import CoveyError, listing
from covey.experiment.table_settings import Forecast


def weekday(days: np.ndarray) -> np.ndarray:
    """0 for Monday, of days counted from 1970."""
    return (days + 3) % 7


def is_holiday(days: np.ndarray, forecast: Forecast) -> np.ndarray:
    """Whether each day is a public holiday that is not worked."""
    if not forecast.holidays:
        return np.zeros(len(days), bool)
    country, _, region = forecast.holidays.partition("-")
    first, last = (days[[0, -1]].astype("datetime64[D]").astype("datetime64[Y]")).astype(int) + 1970
    try:
        # A recent year is added so that a name in `worked` is known whatever years the data has.
        years = {*range(first, last + 1), 2024}
        calendar = holidays.country_holidays(
            country.upper(), region or None, years, language="en_US"
        )
    except NotImplementedError:
        raise CoveyError(
            f"forecast.holidays: there is no calendar {forecast.holidays!r}. Write a country's "
            'code, with a region if you like: "US", "GB-SCT", "DE-BY". Write "" for none.'
        ) from None
    names = {day: [name.casefold() for name in calendar.get_list(day)] for day in calendar}
    worked = [part.casefold() for part in forecast.worked or ()]
    for part in worked:
        if not any(part in name for own in names.values() for name in own):
            known = listing(sorted(set(calendar.values())), 20)
            raise CoveyError(f"forecast.worked: no holiday's name has {part!r}. They are {known}.")
    off = [day for day, own in names.items() if any(all(p not in n for p in worked) for n in own)]
    return np.isin(days, np.array(off, "datetime64[D]").astype(np.int64))
