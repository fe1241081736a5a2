"""Matrix multiply-accumulate on a group's tiles: by PTX `mma.sync`, cooperative matrices or plain threads."""
