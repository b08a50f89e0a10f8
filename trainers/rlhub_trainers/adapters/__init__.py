"""rlhub's environments and rewards inside other trainers."""
