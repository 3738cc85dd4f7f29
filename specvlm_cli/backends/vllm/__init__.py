"""Runs models on vLLM, on a server that the user names or one that specvlm starts and stops itself."""
