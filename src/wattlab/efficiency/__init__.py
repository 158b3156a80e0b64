"""How well the hardware is used: FLOPs, peaks, MFU, scaling, and the diagnosis."""
