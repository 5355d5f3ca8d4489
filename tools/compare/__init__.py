"""stloader beside tuned alternatives and the hardware's ceilings."""
