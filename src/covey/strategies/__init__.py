"""Strategies, one file each, and the parts from which a user composes another."""

from covey.strategies.base import Correction, Local, Round, Rule, ServerStep, Strategy
from covey.strategies.feddist import FedDist
from covey.strategies.fedprox import Proximal
from covey.strategies.krum import Krum
from covey.strategies.local_step import Client, LocalStep
from covey.strategies.mimelite import ServerMomentum
from covey.strategies.robust import Median, TrimmedMean
from covey.strategies.scaffold import ControlVariates
from covey.strategies.sd_fedavg import SimilarityDriven
from covey.strategies.sdta import Truncated
from covey.strategies.server_steps import Adaptive, Momentum
from covey.updates.drift import Drift
from covey.updates.updates import Updates

__all__ = [
    "Adaptive",
    "Client",
    "ControlVariates",
    "Correction",
    "Drift",
    "FedDist",
    "Krum",
    "Local",
    "LocalStep",
    "Median",
    "Momentum",
    "Proximal",
    "Round",
    "Rule",
    "ServerMomentum",
    "ServerStep",
    "SimilarityDriven",
    "Strategy",
    "TrimmedMean",
    "Truncated",
    "Updates",
]
