"""What holds even when the model is wrong: the gate, its rules, and the breakers."""
