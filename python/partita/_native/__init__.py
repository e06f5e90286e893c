"""The parts that are written in C++."""
