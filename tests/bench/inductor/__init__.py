"""The parts of versus_inductor.py."""
