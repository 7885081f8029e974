"""One made-up station, and its record in the layouts that people have."""

from functools import cache
from urllib.parse import parse_qs

import pandas as pd
from daily_records import daily_record

PLACE = (40.47, -101.75)
UNITS = {"tasmin": "degC", "tasmax": "degC", "pr": "mm"}


@cache
def _days(seed):
    record = daily_record([PLACE[0]], [PLACE[1]], range(1995, 2005), seed=seed).squeeze()
    days = pd.DataFrame(
        {
            "tasmin": record.tasmin.values - 273.15,
            "tasmax": record.tasmax.values - 273.15,
            "pr": record.pr.values * 86_400,
            "rsds": record.rsds.values * 0.0864,
        },
        pd.date_range("1995-01-01", "2004-12-31", name="date"),
    )
    return days.astype(float).round(1)


def days(seed=0):
    """Ten years in degC, mm and MJ m-2, to one decimal, across a turn of the century."""
    return _days(seed).copy()


def plain(seed=0):
    """Temperature and rain, with their units in the headings."""
    return days(seed)[list(UNITS)].rename(columns=lambda name: f"{name} ({UNITS[name]})")


def lines(layout, header=""):
    """Write a line for each day. `layout` formats its date `t` and its values."""
    rows = (layout.format(t=t, **row) for t, row in days().to_dict("index").items())
    return header + "\n".join(rows) + "\n"


def power(query=""):
    """What NASA POWER answers."""
    asked = {"latitude": [PLACE[0]], "longitude": [PLACE[1]]} | parse_qs(query)
    header = f"""-BEGIN HEADER-
NASA/POWER Source Native Resolution Daily Data
Dates (month/day/year): 01/01/1995 through 12/31/2004 in LST
Location: latitude  {asked["latitude"][0]}   longitude {asked["longitude"][0]}
elevation from MERRA-2: Average for 0.5 x 0.625 degree lat/lon region = 1072.0 meters
The value for missing source data that cannot be computed or is outside of the range: -999
parameter(s):
T2M_MIN               MERRA-2 Temperature at 2 Meters Minimum (C)
T2M_MAX               MERRA-2 Temperature at 2 Meters Maximum (C)
PRECTOTCORR           MERRA-2 Precipitation Corrected (mm/day)
ALLSKY_SFC_SW_DWN     CERES SYN1deg All Sky Surface Shortwave Downward Irradiance (MJ/m^2/day)
-END HEADER-
YEAR,DOY,T2M_MIN,T2M_MAX,PRECTOTCORR,ALLSKY_SFC_SW_DWN
"""
    text = lines("{t.year},{t.day_of_year},{tasmin},{tasmax},{pr},{rsds}", header)
    return text.replace("\n", "\r\n").encode()


def dssat(date="{t:%y%j}"):
    header = f"""*WEATHER DATA : Made up

@ INSI      LAT     LONG  ELEV   TAV   AMP REFHT WNDHT
  CHAM   40.470 -101.750  1072  10.0  25.0   2.0   3.0
! A remark, with 2 numbers: 3
@{"DATE":>{len(date.format(t=pd.Timestamp(0))) - 1}}  SRAD  TMAX  TMIN  RAIN  DEWP  WIND
"""
    return lines(date + "{rsds:6.1f}{tasmax:6.1f}{tasmin:6.1f}{pr:6.1f}", header)


def apsim():
    header = """[weather.met.weather]
!Made up
site = Champion
latitude = 40.47 (DECIMAL DEGREES)
longitude = -101.75 (DECIMAL DEGREES)
elevation = 1072 (m)
tav = 9.4 (oC) ! annual average ambient temperature

year  day radn  maxt  mint  rain code
 ()   () (MJ/m^2) (oC) (oC) (mm) ()
"""
    return lines("{t.year} {t.day_of_year} {rsds} {tasmax} {tasmin} {pr} 222222", header)


def pcse():
    header = """## Site Characteristics
Country     = 'USA'
Station     = 'Champion, NE'
Longitude = -101.75; Latitude = 40.47; Elevation = 1072; AngstromA = 0.18; HasSunshine = False
## Daily weather observations (missing values are NaN)
DAY,IRRAD,TMIN,TMAX,RAIN,SNOWDEPTH
"""
    return lines("{t:%Y%m%d},{rsds}e3,{tasmin},{tasmax},{pr},NaN", header)
