"""How well a fit will predict, and which model to use."""
