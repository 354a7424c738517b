"""Take a tool call from the model to its result: validate, authorize, run and record it."""
