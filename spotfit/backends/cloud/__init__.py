"""What Azure, Google Cloud and AWS share: an account, OpenTofu stacks and a group of one VM."""
