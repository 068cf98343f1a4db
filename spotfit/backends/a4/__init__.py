"""Google's A4 High clusters, made with Cluster Toolkit."""
