"""Encodes an exception and the objects that it holds as JSON, and decodes it without pickle.

JSON's scalars and lists stand for themselves. Any other value is an object whose `$` names its
form. All text stays readable, so that the masker finds the secrets in it.
"""
