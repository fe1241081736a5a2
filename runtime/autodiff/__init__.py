"""The host's side of reverse-mode differentiation: a tape of commands, and the backward pass over it.

| Module | Holds |
|---|---|
| `regions` | Which bytes of a storage are *active*: floats that depend on the differentiated arguments |
| `steps` | What the tape records: versions of storages, and the commands that take one version to the next |
| `tape` | The command hook that records, and decides which versions to keep |
| `excerpts`, `other_threads` | Sparing a trajectory its copies; refusing work that the tape can't hear of |
| `scalars` | What a whole reduction gives on a tape |
| `backward` | The backward pass, which holds the shadows and recomputes the versions that were not kept |
| `launches`, `generated` | Running the kernels that `backends/adjoint/` writes |
"""
