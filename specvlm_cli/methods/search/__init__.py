"""Visual search with self-prophetic decoding."""
