"""What turns an algorithm into an agent: stepping it, saving it, and finding its code."""
