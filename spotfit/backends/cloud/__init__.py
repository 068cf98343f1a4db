"""What Azure, Google Cloud and AWS share: two OpenTofu stacks, two buckets, and a group of one VM for each launch."""
