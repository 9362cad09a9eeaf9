"""Textbook methods, which see a matrix only as a function that multiplies by it.

Several vectors are the rows of one array. An iterative method is a generator that advances a state
of plain arrays in place. It yields before its first step and after each one, so the caller can
stop it, save the state, and later hand that state to a new generator. What it yields is its
distance: the factor by which it is short of its stopping rule. At 1 or below it is done.
"""
