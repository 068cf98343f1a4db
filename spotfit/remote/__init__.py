"""Runs on another machine, under the supervisor of `infra/vm`: what is sent there, and how it is watched."""
