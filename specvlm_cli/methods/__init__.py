"""The two papers, in plain Python. A method asks for model calls, and never sees a tensor or a cache."""
