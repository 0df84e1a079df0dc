"""Before round 1: agree on the problem, and fit discriminants, scaling and class weights."""

import re
from collections.abc import Iterable
from dataclasses import fields, replace
from math import isqrt

import numpy as np

from covey.errors import CoveyError, listing, suggestion
from covey.experiment.schema import Experiment
from covey.experiment.split_settings import Scaling
from covey.federation.server import Server
from covey.models.building import UserCode, with_defaults
from covey.statistics import discriminants, floors, scores, thresholds
from covey.statistics.holdings import Label, Problem, class_counts
from covey.statistics.metrics import is_clinical, metric_names
from covey.statistics.moments import Moments, Scaler
from covey.statistics.scores import Tally
from covey.text import folded

_MOST_SCATTER = 1 << 28  # values in all clients' matrices, which the server holds at once
_HEALTHY = re.compile(
    r"(?i)normal|healthy|well|benign|controls?|neg(ative)?|absent|un(infected|affected)"
    r"|no(n.*|t?[-_ ].*|tumou?r|finding)?"
)


def resolve(experiment: Experiment, problem: Problem, code: UserCode, server: Server) -> Experiment:
    """Fill in the settings that follow from the problem, and refuse those that do not fit it."""
    classifies, training = problem.classes is not None, experiment.training
    experiment = with_defaults(experiment, problem, code)
    experiment = experiment.fill("training", decay_rounds=experiment.rounds)

    for_classes = {
        "training.loss": training.loss == "cross-entropy",
        "training.label_smoothing": training.label_smoothing > 0,
        "training.class_weights": training.class_weights != "none",
    }
    _refuse(
        for_classes | {"training.loss": bool(training.loss)}, bool(code.loss), "with your own loss"
    )
    for_classes["evaluation.unit"] = experiment.evaluation.unit == "recording"
    for_classes["evaluation.clinical"] = bool(experiment.evaluation.clinical)
    _refuse(for_classes, not classifies, "in regression, which float y means")
    _refuse({"scaling.target": experiment.scaling.target != "none"}, classifies, "on classes")
    binary = len(problem.classes or ()) == 2
    for_two = {
        f"evaluation.{key}": bool(getattr(experiment.evaluation, key))
        for key in ("positive", "threshold")
    }
    _refuse(for_two, not binary, "unless there are two classes")
    if binary and is_clinical(experiment):
        experiment = experiment.fill("evaluation", positive=_finding(problem.classes or []))
    if experiment.evaluation.motion_floor is not None and not floors.wanted(
        experiment.with_("evaluation", motion_floor=True)
    ):
        raise CoveyError(
            "evaluation.motion_floor has no effect under privacy or without the motion features."
        )
    if experiment.evaluation.chooses_threshold:
        _check_validation(experiment, problem, server)
    if experiment.evaluation.unit == "recording" and problem.target.shape:
        raise CoveyError("evaluation.unit 'recording' needs one label for each sample.")
    if experiment.signal and experiment.signal.lda:
        if len(problem.classes or ()) < 2:
            raise CoveyError("signal.lda needs at least two classes to tell apart.")
        if experiment.privacy:
            raise CoveyError(
                "Under privacy, signal.lda would send each class's sums without noise. Remove it."
            )
    if experiment.model.local and (idle := set(server.holdings) - set(server.holders("train"))):
        raise CoveyError(
            f"model.local: client {min(idle)!r} has no training data, so it would be scored with "
            "untrained tensors. Share them, or use a split in which every client trains."
        )
    return (
        _resolve_stop(experiment, problem, code, server) if experiment.stop.active else experiment
    )


def continued(earlier: Problem, found: Problem) -> Problem:
    """An earlier run's problem, if new data fits it."""
    if (earlier.inputs, earlier.target) != (found.inputs, found.target):
        raise CoveyError("The new data's samples differ in shape or type from those of the run.")
    if new := [label for label in found.classes or () if label not in (earlier.classes or ())]:
        raise CoveyError(f"The run's model has no output for the class {listing(new)}.")
    return earlier


def fit(experiment: Experiment, problem: Problem, server: Server) -> Problem:
    """Complete a problem whose classes are settled, from statistics of the training data."""
    scaling, weights = experiment.scaling, experiment.training.class_weights
    if experiment.signal and problem.projection:
        problem = _discriminate(problem, experiment.signal.lda_shrinkage, server)
    moments = _stated_ranges(scaling, problem)
    if (
        (scaling.inputs != "none" and not scaling.bounds)
        or (scaling.target != "none" and not scaling.target_bounds)
        or floors.wanted(experiment)
    ):
        measured: Iterable[Tally] = server.measure(problem)
        if floors.wanted(experiment):
            place = floors.feature(experiment, problem.inputs["x"].shape[0])
            measured = list(measured)
            problem = replace(
                problem, floors=floors.fit(place, [it.pop("motion") for it in measured])
            )
        moments |= _merged(measured)
    inputs = {
        key: Scaler.fit(moments[f"input/{key}"], scaling.inputs)
        for key in problem.inputs
        if f"input/{key}" in moments
    }
    if problem.keep_integers and inputs:
        # Beside readings, integers are ids or tokens. Alone, they are what was meant to be scaled.
        readings = {key: it for key, it in inputs.items() if problem.inputs[key].kind == "float"}
        problem, inputs = replace(problem, keep_integers=bool(readings)), readings or inputs
    target = Scaler.fit(moments["target"], scaling.target) if "target" in moments else None
    problem = replace(problem, input_scalers=inputs, target_scaler=target)
    names = [str(label) for label in problem.classes or ()]
    problem = replace(problem, ranked=bool(names) and is_clinical(experiment))
    if positive := experiment.evaluation.positive:
        problem = replace(problem, positive=_class_of(positive, names, "evaluation.positive"))
    if experiment.evaluation.threshold:
        if len(names) != 2:
            raise CoveyError(f"evaluation.threshold needs two classes; the model has {len(names)}.")
        problem = replace(problem, thresholds=thresholds.candidates(experiment.evaluation))
    if isinstance(weights, dict):
        stated = {_class_of(k, names, "training.class_weights"): it for k, it in weights.items()}
        each = [stated.get(at, 1.0) for at in range(len(names))]
        problem = replace(problem, class_weights=each)
    elif weights == "balanced":
        counts = class_counts(server.holdings.values(), problem.classes or [], "train")
        even = sum(counts) / sum(map(bool, counts))
        problem = replace(problem, class_weights=[even / n if n else 1.0 for n in counts])
    return problem


def _finding(classes: list[Label]) -> str:
    """Of two classes, the one that a test looks for: the later, unless that means health.

    >>> _finding(["COVID", "Normal"]), _finding(["no", "yes"])
    ('COVID', 'yes')
    """
    first, later = (bool(_HEALTHY.fullmatch(str(label))) for label in classes)
    return str(classes[0 if later and not first else 1])


def _check_validation(experiment: Experiment, problem: Problem, server: Server) -> None:
    if experiment.privacy:
        raise CoveyError(
            "Under privacy, evaluation.threshold would be chosen from counts without noise. State "
            "a probability, such as 0.5."
        )
    classes = problem.classes or []
    counts = class_counts(server.holdings.values(), classes, "validation")
    if 0 in counts:
        raise CoveyError(
            "evaluation.threshold is chosen on validation data, which has no "
            f"{classes[counts.index(0)]!r}. Raise split.validation, or state a probability."
        )


def _discriminate(problem: Problem, shrinkage: float, server: Server) -> Problem:
    assert problem.projection
    inputs, clients = problem.projection.inputs, len(server.present(1))
    if clients * inputs**2 > _MOST_SCATTER:
        raise CoveyError(
            f"signal.lda takes {inputs:,} values a window, and with {clients:,} clients the limit "
            f"is {isqrt(_MOST_SCATTER // clients):,}. Lower signal.bands or signal.rate."
        )
    fitted = discriminants.fit(problem.projection, list(server.measure(problem)), shrinkage)
    return replace(problem, projection=fitted)


def _merged(measured: Iterable[Tally]) -> dict[str, Moments]:
    merged: dict[str, Moments] = {}
    for values in measured:
        for key in dict.fromkeys(name.rpartition("/")[0] for name in values):
            own = Moments(*(values[f"{key}/{part.name}"] for part in fields(Moments)))
            merged[key] = merged[key] + own if key in merged else own
    return merged


def _stated_ranges(scaling: Scaling, problem: Problem) -> dict[str, Moments]:
    """Public bounds, as the moments of two samples that lie at them."""
    found = {}
    if scaling.target_bounds:
        found["target"] = Moments.of(np.array(scaling.target_bounds), "all")
    for key, layout in problem.model_inputs.items() if scaling.bounds else ():
        ends, shape = np.array(scaling.bounds).T.reshape(2, -1), [1] * len(layout.shape)
        if ends.shape[1] > 1:
            axis = -1 if scaling.per == "feature" else 0
            if scaling.per == "all" or not shape or layout.shape[axis] != ends.shape[1]:
                raise CoveyError(
                    f"scaling.bounds has {ends.shape[1]} ranges, but {key} is {layout}. Give one "
                    "range, or one for each entry of the axis that scaling.per names."
                )
            shape[axis] = ends.shape[1]
        found[f"input/{key}"] = Moments.of(ends.reshape(2, *shape), scaling.per)
    return found


def _resolve_stop(
    experiment: Experiment, problem: Problem, code: UserCode, server: Server
) -> Experiment:
    stop, classes = experiment.stop, problem.classes
    known = [*metric_names(experiment, classes), *code.metrics]
    metric = stop.metric or (known[0] if stop.target is not None else "loss")
    if metric not in known:
        raise CoveyError(f"stop.metric: this run has no {metric!r}. {suggestion(metric, known)}")
    if metric in code.metrics and not stop.goal:
        raise CoveyError(f"stop.goal is needed: 'max' or 'min', for your metric {metric!r}.")
    if not server.holders(stop.on):
        raise CoveyError(
            "[stop] needs validation data, and there is none. Raise split.validation, or set "
            "stop.on = 'train'."
        )
    goal = "min" if metric in scores.LOWER_IS_BETTER else "max"
    return experiment.fill("stop", metric=metric, goal=goal)


def _refuse(keys: dict[str, bool], applies: bool, why: str) -> None:
    for key, is_set in keys.items():
        if is_set and applies:
            raise CoveyError(f"{key} has no effect {why}. Remove it.")


def _class_of(name: str, names: list[str], key: str) -> int:
    """The place of the class that a setting names, in any letter case."""
    if folded(name) not in (plain := [folded(it) for it in names]):
        raise CoveyError(f"{key}: there is no class {name!r}. {suggestion(name, names)}")
    return plain.index(folded(name))
