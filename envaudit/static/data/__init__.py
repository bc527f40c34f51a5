"""Code in templates, configuration and model files.

`files` recognises a file by its content, and `models` and `hdf5` read the binary formats. What they
read, and the literals of the source, go to `documents`, which says what structured data would have
a loader call. `templates` does so for Jinja and Mako. `findings` judges that by `rules/apis/`.

The pickle scan opens every file and each member of an archive, so it is the caller.
"""
