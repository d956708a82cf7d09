"""Random workloads, their results by NumPy, and a launcher. None of it shares code with Kernmill."""
