import os

# Test processes share the cores, and PyTorch's idle threads would otherwise spin on them.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
