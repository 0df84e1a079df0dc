"""Say how the test set was chosen."""

from covey.data.samples import ClientData
from covey.data.sources import source
from covey.data.splits import share_in_words
from covey.experiment.schema import Experiment


def describe_split(experiment: Experiment, clients: dict[str, ClientData]) -> str:
    """In a sentence or two, unless the format has words of its own."""
    split = experiment.split
    share = share_in_words(split)
    grouped = all(it.recording is not None for data in clients.values() for it in data.values())
    if not any("test" in data for data in clients.values()):
        return "No test data was set aside, so this run cannot say how the model does on new data."
    if (own := source(experiment)) and (words := own.describe_split(experiment)):
        return words
    match split.kind:
        case "recording" if grouped and split.stratified is False:
            return (
                f"About {share} of the recordings were set aside, whole, each by its own draw. "
                "The same clients trained, so this does not show how the model does for a new one."
            )
        case "recording" if grouped:
            return (
                f"Each client set aside {share} of its recordings, whole and in proportion to "
                "their classes. The same clients trained, so this does not show how the model does "
                "for a new one."
            )
        case "recording":
            cure = "set columns.recording" if experiment.columns else "add a `recording` array"
            return (
                f"Each client set aside {share} of its rows, each taken as a recording of its own. "
                f"If rows overlap or share a source, this is optimistic: {cure}."
            )
        case "time":
            rows = "client's readings" if experiment.series else "client's rows"
            series = "recording" if experiment.data.recordings else rows
            return f"The last {share} of each {series} was set aside, and training saw none of it."
        case "holdout":
            held = [f"{key} is {' or '.join(it)}" for key, it in (split.holdout or {}).items()]
            return f"Everything where {' and '.join(held)} was set aside, and never trained on."
        case "given":
            return "The test set came with the data."
    return (
        f"{share} of the samples were drawn at random. Windows of one recording fall on both "
        "sides, so the scores are optimistic."
    )
