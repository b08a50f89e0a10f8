"""What runs inside a sandbox. It travels there as source, and may import only the standard library."""
