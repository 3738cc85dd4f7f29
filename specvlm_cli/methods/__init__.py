"""The two methods, in plain Python: they ask for model calls and never see a tensor or a cache."""
