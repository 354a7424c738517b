"""The JSON API and the OpenAI-style chat endpoint."""
