"""The runtimes that `verify` compares with, as a program of their own, since some abort on a model.

`python -m graven.reference_runtimes MODULE:FUNCTION FOLDER` reads a pickled `Query` from the folder, and
leaves there the pickled values, after each step, of the tensors that it asks for.
"""
