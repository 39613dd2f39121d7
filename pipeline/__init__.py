"""The steps of a training run that need no Lightning: checks, the cache, the split, frozen blocks and ranks."""
