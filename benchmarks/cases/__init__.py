"""A file per benchmark, found by its name.

Each has `run(lab)`, which yields rows, and `USES_PEERS`. Import a peer only inside a function that
is given to `Lab.call`, so that it loads in a process of its own.
"""
