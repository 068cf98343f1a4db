"""How often to checkpoint when the recipe does not say."""

import math

MEAN_SECONDS_TO_EVICTION = 2 * 3600  # an assumption; the interval goes with its square root
SHORTEST_SECONDS = 30
LONGEST_SECONDS = 15 * 60


def checkpoint_interval(stall_seconds: float, upload_seconds: float) -> float:
    """Young's optimum between time lost to saving and time lost to an eviction, leaving the uplink half idle."""
    optimum = math.sqrt(2 * stall_seconds * MEAN_SECONDS_TO_EVICTION)
    return max(min(max(optimum, SHORTEST_SECONDS), LONGEST_SECONDS), 2 * upload_seconds)
