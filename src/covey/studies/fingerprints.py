"""Fingerprints of the data and the user's code, by which a resumed sweep knows them again."""

from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from covey.api.inspecting import Inspection
from covey.errors import CoveyError
from covey.experiment.plugins import load_function, source_digest
from covey.studies.grid import Cell, Values


def fingerprints(found: list[Inspection], cells: list[Cell], code: Values) -> dict[str, str]:
    """By what each is of, in words that fit "the ... changed"."""
    digests: object = [{name: held.digest for name, held in it.clients.items()} for it in found]
    if any(cell.experiment.privacy for cell in cells):
        from covey.privacy.secret import Secret

        # Without a key, anyone could test a guess at one record against the fingerprint.
        digests = Secret.standing().digest(repr(digests))
    things = {"data": digests, **_files(cells), **_code(code)}
    return {key: xxh3_64_hexdigest(repr(it).encode()) for key, it in things.items()}


def _files(cells: list[Cell]) -> Values:
    """What is in the files that the settings name. Loading them shows their faults now."""
    found: Values = {}
    for key in ("data.reader", "model.factory", "strategy.factory", "model.weights"):
        section, name = key.split(".")
        places = (getattr(getattr(cell.experiment, section), name) for cell in cells)
        for place in filter(None, dict.fromkeys(places)):
            found.setdefault(f"file of {key}", []).append(_file_digest(place, key))
    return found


def _file_digest(place: str | Path, key: str) -> str:
    if isinstance(place, str):
        load_function(place, key)
        return source_digest(place)
    with suppress(OSError):
        return xxh3_64_hexdigest(place.read_bytes())
    raise CoveyError(f"{key}: {place} cannot be read.")


def _code(code: Values) -> Values:
    """What tells the code given from Python from other code, as a single run tells it."""
    if not code:
        return {}
    import safetensors.torch
    from torch import nn

    from covey.api.fingerprints import outline

    def describe(thing: object) -> object:
        if isinstance(thing, nn.Module):
            return [outline(layer) for layer in thing.modules()]
        if isinstance(thing, dict):
            return {key: describe(it) for key, it in thing.items()}
        return outline(thing)

    found = {key: describe(it) for key, it in code.items()}
    if weights := code.get("weights"):
        copies = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
        found["weights"] = xxh3_64_hexdigest(safetensors.torch.save(copies))
    return found
