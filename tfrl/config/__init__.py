"""Settings: declaring them (`fields`, `sections`), holding them (`settings`) and their `flags`.

Each agent, environment and data set declares its settings beside its code. So the function that
gathers them for a run lies above those, in `tfrl.training.resolution`.
"""
