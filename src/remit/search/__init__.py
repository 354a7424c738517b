"""The search index over skills, tools, agents, notes, files and past conversations, and the ranking of its hits."""
