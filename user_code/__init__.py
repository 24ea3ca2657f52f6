"""Loads users' agents, environments and networks, hashes them, and seeds what they draw from."""
