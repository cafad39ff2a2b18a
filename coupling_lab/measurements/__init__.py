"""The measurements, each a short module on top of the simulator."""
