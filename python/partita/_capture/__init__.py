"""From a PyTorch module to the exported program that the compiler imports."""
