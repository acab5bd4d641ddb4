"""The functions of `mx.np` and `mx.npx`, written once for arrays and symbols.

Each turns numpy's arguments into a call of the table. Those that need no input, such as `zeros`, take the
class of their result as a first argument called `kind`, which `namespaces.py` fills in.
"""
