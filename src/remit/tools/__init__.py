"""What a model can call. A tool does its work and nothing else: the engine has already asked the gate."""
