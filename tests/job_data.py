"""Small generated files, laid out as the manual's jobs describe them."""

from pathlib import Path

import numpy as np
import pandas as pd
from capture_files import esp32
from meters import readings

from covey.data.simulator import bodies, home
from covey.randomness import generator


def falls():
    """ESP32 logs of two simulated rooms, and two more falls to try the model on."""
    trials = {"fall": 6, "walk": 3, "wave": 3}
    for room in ("Bedroom", "Living room"):
        for person in ("ann", "bo"):
            for label, count in trials.items():
                for trial in range(1, count + 1):
                    _log(f"captures/{room}/{person}/{label}-{trial:02d}.csv", room, label)
    _log("new.csv", "Bedroom", "fall")
    _log("live.csv", "Bedroom", "fall")


def _log(name, room, label):
    place, random = home.Room.draw(generator(0, room)), generator(0, name)
    times = home.arrivals(13, random)
    body = place.size * [0.5, 0.5, 0] + bodies.move(label, times, random.uniform(0.9, 1.1), random)
    gains = place.channel(body).reshape(len(times), -1)[:, :64]
    noise = random.normal(size=(*gains.shape, 2)) @ [0.5, 0.5j]
    packets = np.round(gains * 40 / abs(gains).mean() + noise)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(b"".join(map(esp32, (times * 1e6).astype(int), packets)))


def forecast():
    """Six weeks of three meters, and the next day's weather. Gives that day's true loads."""
    town = readings(43).rename(columns={"time": "Time", "kW": "kWh", "temp": "Temperature"})
    sizes = {"Bakery": 0.2, "Flats": 0.5, "School": 3}
    table = pd.concat(town.assign(Meter=name, kWh=town.kWh * it) for name, it in sizes.items())
    tomorrow = table.Time >= town.Time.iloc[-24]
    table[~tomorrow].to_excel("meters.xlsx", index=False)
    town[-24:][["Time", "Temperature"]].to_csv("tomorrow.csv", index=False)
    return {(it.Meter, f"{it.Time:%Y-%m-%d %H:%M}"): it.kWh for it in table[tomorrow].itertuples()}


def hospitals():
    """A table of made-up patients for each of three hospitals. Gives new patients' labels."""
    random = np.random.default_rng(0)
    for name, rows in {"north": 2000, "south": 1500, "west": 1000, "new": 200}.items():
        age, stay = random.integers(20, 95, rows), random.integers(1, 15, rows)
        risk = (age - 60) / 10 + (stay - 7) / 3 + random.normal(size=rows)
        columns = {"age": age, "days": stay, "sex": random.choice(["f", "m"], rows)}
        table = pd.DataFrame(columns | {"readmitted": np.where(risk > 0, "yes", "no")})
        Path("sites").mkdir(exist_ok=True)
        table.to_csv("new.csv" if name == "new" else f"sites/{name}.csv", index=False)
    return list(table.readmitted)


def glucose():
    """Two days of two made-up people, every five minutes. Gives the first one's readings."""
    times = pd.date_range("2026-03-01", periods=576, freq="5min")
    level = np.round(120 + 40 * np.sin(np.arange(576) / 20)).astype(int)
    people = [{"id": "ann", "gl": level}, {"id": "bob", "gl": level[::-1]}]
    table = pd.concat(pd.DataFrame(it | {"time": times}) for it in people)
    table[["id", "time", "gl"]].to_csv("glucose.csv", index=False)
    return level.tolist()
