"""Training rows on their way to a step: the sampler, the feeds, and prefetching."""
