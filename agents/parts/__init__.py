"""The kit that agents are built from, ours and yours alike."""
