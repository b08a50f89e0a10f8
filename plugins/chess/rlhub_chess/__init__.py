"""Chess for rlhub."""
