"""From shards to batches: stage, index, plan, decode.

A shard is one file of data, or a part of a folder. Staging brings it to this machine and indexes it. A window is
the group of shards that are shuffled together. `pictures` and `texts` hold all that depends on the kind of sample.
"""
