"""From shards to batches: stage, index, plan, decode."""
