"""Reconciliation: a rail's own records against an outside statement.

A rail gathers both sides as `Line`s, calls `compare`, and runs `RecordReconciliation`. That stores the run and its gap,
opens one case per discrepancy however often it is seen, and closes the cases of those that have since matched.
"""
