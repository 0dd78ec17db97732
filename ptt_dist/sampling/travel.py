"""Follows configurations up and down a ladder, by replaying the swaps that a trace recorded."""

import numpy as np
from numpy.typing import NDArray

from ptt_dist.sampling.chains import Trace


def replay(trace: Trace) -> NDArray[np.int64]:
    """(rounds, levels, chains): which replica is on each level after each round.

    Replicas are numbered by their first level. One at the source goes on as its next draw.
    """
    links, rounds, chains = trace.accepted.shape
    replicas = np.repeat(np.arange(links + 1)[:, None], chains, 1)
    history = np.empty((rounds, links + 1, chains), np.int64)
    for round_ in range(rounds):
        for link in (*range(0, links, 2), *range(1, links, 2)):
            swapped = trace.accepted[link, round_] > 0
            replicas[link : link + 2, swapped] = replicas[link : link + 2, swapped][::-1]
        history[round_] = replicas
    return history


def round_trips(trace: Trace) -> float:
    """Returns from the top rung to the source, per chain and round."""
    history = replay(trace)
    rounds, levels, chains = history.shape
    descending, columns, trips = np.zeros((levels, chains), bool), np.arange(chains), 0
    for replicas in history:
        trips += int(descending[replicas[0], columns].sum())
        descending[replicas[0], columns] = False
        descending[replicas[-1], columns] = True
    return trips / (rounds * chains)
