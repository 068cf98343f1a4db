"""Estimates of a job's memory, time and cost, made before anything is rented.

The planner knows no cloud: it is handed `Offer`s. docs/planning.md gives the method and its errors.
"""
