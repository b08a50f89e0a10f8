"""Runs rewards and environment steps under deadlines, and turns every outcome into a score."""
