"""The options that say where commands run: given to one call, or saved in the workspace file.

`options` is the vocabulary, `saved` keeps them in the file, and `backend` is the backend that they
describe. None imports the store or a backend until it is used, so `computer exec` starts quickly.
"""
