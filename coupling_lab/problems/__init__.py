"""Finite-sum problems. Start at `base`.

`losses` has the built-in ones, `models` adapts a user's own code, and `solvers` finds x*.
"""
