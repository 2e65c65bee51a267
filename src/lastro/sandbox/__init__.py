"""Simulators of outside systems. Lastro reaches them only over their wire protocols."""
