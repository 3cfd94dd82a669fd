"""The options that say where commands run: given to one call, or saved in the workspace file.

`options` is the vocabulary, `saved` keeps them in the file, and `terms` makes a call's request of
them. `backend` is the backend that they describe. Only that imports the store, and so `computer
exec` can do without it.
"""
