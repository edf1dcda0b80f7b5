"""Random number generators for sampling the user's rows."""

import numpy as np

_SALT = 0x6261796573


def create_generator(seed: int, stream: int = 0) -> np.random.Generator:
    """Return a generator that is independent of `default_rng(seed)`.

    Simulated labels may come from `default_rng(seed)`, and the sampled rows would then depend on them.
    """
    return np.random.default_rng([_SALT, seed, stream])
